//! Generated RGB-D scenes with exact poses, depth, masks and flow.
//!
//! A ray caster on the CPU draws textured solids, and a sensor model adds noise. All randomness
//! comes from a hash, so a frame is the same whatever the order or the number of threads.
//!
//! ```
//! use bundleflow::geometry::{Pose, Size};
//! use bundleflow::synth::{Fault, Material, Scene, Thing, facing};
//!
//! let ball = Thing::ellipsoid([0.4; 3], Material::Textured([200, 80, 40]))
//!     .moving(|i| Pose::translation(1.5, 0.02 * i as f64, 1.2));
//! let scene = Scene::new(Thing::living_room().and(ball), 30, |_| facing([0.0, 0.0, 1.2], 0.0, 0.0))
//!     .with_size(Size::new(160, 120))
//!     .with_faults(|i| (10..20).contains(&i).then_some(Fault::Blur));
//! assert!(scene.moving_mask(0)[[80, 60]]);
//! ```

mod catalogue;
mod figure;
mod flaws;
mod furniture;
mod hardship;
mod imu;
mod material;
mod motion;
mod projected;
mod random;
mod raycast;
mod rooms;
mod scene;
mod sensor;
mod texture;
mod thing;
mod world;
mod yard;

pub use flaws::Flaws;
pub use hardship::Hardship;
pub use imu::Imu;
pub use material::Material;
pub use motion::{ease, facing, sway};
pub use scene::{Flow, Scene};
pub use sensor::Fault;
pub use thing::Thing;
