//! Finding a view by its depth alone, for when it has no keypoints.
//!
//! A coarse picture of inverse depth ranks the keyframes, and hints at the turn between the views.
//! From there ICP runs with a wide gate. Bare planes fit in many places, so a view that is little
//! more than a corner is never placed.

use crate::geometry::{DepthNoise, Pinhole, Pose, Rigid, Size, Vec3, exp};
use crate::vision::frame::Texel;
use nalgebra::{Matrix6, Vector3, Vector6};

/// The cells of a signature, and how many of them two may be shifted against each other.
const COLUMNS: usize = 16;
const ROWS: usize = 12;
const SHIFTS: [[isize; 5]; 2] = [[0, -2, 2, -4, 4], [0, -1, 1, -3, 3]];
/// Two cells have nothing in common if their inverse depths differ by this share.
const UNLIKE_SHARE: f32 = 0.15;
/// ICP begins at the hinted turn, and at each of these rotations from there.
const TURNS_RAD: [[f64; 3]; 7] = [
    [0.0; 3],
    [0.0, 0.0, -0.3],
    [0.0, 0.0, 0.3],
    [0.0, -0.2, 0.0],
    [0.0, 0.2, 0.0],
    [0.0, -0.4, 0.0],
    [0.0, 0.4, 0.0],
];
/// It uses about this many points, and its gate narrows through these shares of their depth.
const POINTS: usize = 300;
const GATES: [f32; 10] = [0.25, 0.25, 0.2, 0.15, 0.1, 0.1, 0.06, 0.04, 0.03, 0.02];
const MIN_NORMAL_COSINE: f32 = 0.7;
const DAMPING: f64 = 0.05;
/// In the end a point fits within this many standard deviations, and this share of all must.
const FIT_SIGMAS: f32 = 2.5;
const MIN_FIT_SHARE: f32 = 0.45;
/// This share of the points that fit must lie off their three largest planes.
const MIN_DETAIL_SHARE: f32 = 0.15;

/// The mean inverse depth of each cell of a view, or 0.
pub(super) struct Signature([[f32; COLUMNS]; ROWS]);

impl Signature {
    pub fn of(camera: &Pinhole, thumbnail: &[Texel]) -> Self {
        let Size { width, height } = camera.size();
        let mut sums = [[[0.0; 2]; COLUMNS]; ROWS];
        for (y, row) in thumbnail.chunks(width).enumerate().step_by(2) {
            for (x, texel) in row.iter().enumerate().filter(|(_, texel)| texel.depth_m > 0.0) {
                let sum = &mut sums[y * ROWS / height][x * COLUMNS / width];
                *sum = [sum[0] + 1.0, sum[1] + texel.depth_m];
            }
        }
        Self(
            sums.map(|row| row.map(|[count, sum_m]| if count > 0.0 { count / sum_m } else { 0.0 })),
        )
    }

    /// How alike `other` is at the best shift, and the `other_from_own` that would make that shift.
    pub fn likeness(&self, other: &Self, camera: &Pinhole) -> (f32, Pose) {
        let mut best = (0.0, [0, 0]);
        for shift in SHIFTS[1].iter().flat_map(|&down| SHIFTS[0].map(|across| [across, down])) {
            let [own_x, own_y] = shift.map(|by| (-by).max(0) as usize);
            let [other_x, other_y] = shift.map(|by| by.max(0) as usize);
            let mut likeness = 0.0;
            for (own, other) in self.0[own_y..].iter().zip(&other.0[other_y..]) {
                for (own, other) in own[own_x..].iter().zip(&other[other_x..]) {
                    likeness += (1.0 - (own - other).abs() / (UNLIKE_SHARE * own)).max(0.0);
                }
            }
            best = if likeness > best.0 { (likeness, shift) } else { best };
        }
        let yaw = best.1[0] as f32 * camera.width as f32 / (COLUMNS as f32 * camera.fx);
        let pitch = -best.1[1] as f32 * camera.height as f32 / (ROWS as f32 * camera.fy);
        (best.0, Pose::rotation(Vector3::new(pitch, yaw, 0.0).cast()))
    }
}

#[derive(Clone, Copy)]
struct Surfel {
    point: Vec3,
    normal: Vec3,
}

/// The surface that a frame sees, thinned out.
pub(super) struct Shape<'a> {
    camera: &'a Pinhole,
    noise: DepthNoise,
    surfels: Vec<Surfel>,
}

impl<'a> Shape<'a> {
    /// `is_still` tells the pixels that may be used.
    pub fn new(
        camera: &'a Pinhole,
        noise: DepthNoise,
        thumbnail: &[Texel],
        is_still: impl Fn([usize; 2]) -> bool,
    ) -> Self {
        let Size { width, height } = camera.size();
        let step = (width * height / POINTS).isqrt().max(1);
        let every = |len: usize| (step / 2..len).step_by(step);
        let pixels = every(height).flat_map(|y| every(width).map(move |x| [x, y]));
        let surfels =
            pixels.filter(|&at| is_still(at)).filter_map(|at| surfel(camera, thumbnail, at));
        Self { camera, noise, surfels: surfels.collect() }
    }

    /// The `target_from_source` near `guess` at which this fits the `target` thumbnail, if it does.
    pub fn place(&self, target: &[Texel], guess: &Pose) -> Option<Pose> {
        let from_turn = |turn_rad: [f64; 3]| {
            let first = guess * Pose::rotation(turn_rad.into());
            let pose =
                GATES.iter().try_fold(first, |pose, &gate| self.stepped(target, pose, gate))?;
            Some((self.fitting(target, &pose), pose))
        };
        let (fitting, pose) =
            TURNS_RAD.into_iter().filter_map(from_turn).max_by_key(|(fitting, _)| fitting.len())?;
        let is_enough =
            fitting.len() as f32 > MIN_FIT_SHARE * self.surfels.len().max(POINTS / 3) as f32;
        (is_enough && self.has_detail(fitting)).then_some(pose)
    }

    /// Each surfel that projects onto one that faces alike: itself in the target, and that one.
    fn meetings(&self, target: &[Texel], pose: &Pose) -> impl Iterator<Item = [Surfel; 2]> {
        let target_from_source = Rigid::from(*pose);
        self.surfels.iter().filter_map(move |own| {
            let point = target_from_source.apply(own.point);
            let other = surfel(self.camera, target, self.camera.nearest_pixel(point, 0)?)?;
            let normal = target_from_source.rotate(own.normal);
            (normal.dot(&other.normal) > MIN_NORMAL_COSINE)
                .then_some([Surfel { point, normal }, other])
        })
    }

    /// One step of point-to-plane ICP under Tukey's loss.
    fn stepped(&self, target: &[Texel], pose: Pose, gate: f32) -> Option<Pose> {
        let (mut hessian, mut gradient) = (Matrix6::identity() * DAMPING, Vector6::zeros());
        for [own, other] in self.meetings(target, &pose) {
            let distance_m = other.normal.dot(&(own.point - other.point));
            let closeness = (1.0 - (distance_m / (gate * own.point.z)).powi(2)).max(0.0);
            let turn = own.point.cross(&other.normal);
            let jacobian =
                Vector6::from_iterator(other.normal.iter().chain(&turn).map(|&v| f64::from(v)));
            let weight = f64::from(closeness / own.point.z).powi(2);
            hessian += jacobian * jacobian.transpose() * weight;
            gradient += jacobian * (weight * f64::from(distance_m));
        }
        Some(exp(&-hessian.cholesky()?.solve(&gradient)) * pose)
    }

    fn fitting(&self, target: &[Texel], pose: &Pose) -> Vec<Surfel> {
        let meetings = self.meetings(target, pose);
        meetings.filter(|[own, other]| self.lies_on(own, other, 1.0)).map(|[own, _]| own).collect()
    }

    fn lies_on(&self, own: &Surfel, plane: &Surfel, slack: f32) -> bool {
        let distance_m = plane.normal.dot(&(own.point - plane.point)).abs();
        distance_m < slack * FIT_SIGMAS * self.noise.sigma_m(own.point.z)
    }

    fn has_detail(&self, mut surfels: Vec<Surfel>) -> bool {
        // One surfel's normal is too noisy to hold a whole wall within the usual gate.
        const SLACK: f32 = 3.0;
        let fewest = MIN_DETAIL_SHARE * surfels.len() as f32;
        for _ in 0..3 {
            let size = |plane: &Surfel| {
                surfels.iter().filter(|own| self.lies_on(own, plane, SLACK)).count()
            };
            let Some(largest) = surfels.iter().step_by(3).copied().max_by_key(size) else { break };
            surfels.retain(|own| !self.lies_on(own, &largest, SLACK));
        }
        surfels.len() as f32 >= fewest
    }
}

fn surfel(camera: &Pinhole, thumbnail: &[Texel], [x, y]: [usize; 2]) -> Option<Surfel> {
    let texel = &thumbnail[y * camera.size().width + x];
    let point = camera.unproject(x as f32, y as f32, texel.depth_m);
    (texel.normal != [0; 3]).then(|| Surfel { point, normal: texel.normal() })
}
