//! Tracks a recording, and fuses all its frames into a mesh.
//!
//! `cargo run --release --example mesh recordings/sample mesh.ply`

use bundleflow::output::{Scan, write_ply};
use bundleflow::pipeline::{self, Options, Settings, Stop};
use bundleflow::source::{self, CalibrationOverride};
use bundleflow::vision::Backend;
use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, recording, out] = &std::env::args_os().collect::<Vec<_>>()[..] else {
        return Err("give a recording, and a name for the mesh".into());
    };
    let open = || source::open(recording, &CalibrationOverride::default());
    let backend = Backend::cuda().unwrap_or_else(|_| Backend::cpu());
    let (settings, options, stop) = (Settings::default(), Options::default(), Stop::default());

    let outcome = pipeline::run(open()?.as_mut(), &backend, &settings, options, &stop, |report| {
        if let Some(reason) = report.tracking.reason() {
            println!("frame {}: {reason}", report.position);
        }
    })?;
    if let Some(failure) = outcome.failure {
        return Err(failure.into());
    }

    let poses = &outcome.segments.first().ok_or("no frame was tracked")?.trajectory;
    let scan = Scan::of_recording(open()?.as_mut(), poses, outcome.timing, None, &settings)?;
    let mesh = scan.fuse(|_share_done| {})?.mesh();
    write_ply(out, &mesh)?;
    println!("{} triangles from {} frames", mesh.triangles.len(), scan.frames());
    Ok(())
}
