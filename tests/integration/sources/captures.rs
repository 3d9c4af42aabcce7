//! Captures that people published, unedited.

use crate::common::program::{Ended, Run, bundleflow};
use crate::common::{assert_says, real_data};
use std::path::Path;

fn describe(path: &Path, flags: &str) -> Ended {
    Ended::of(bundleflow().arg("info").arg(path).args(flags.split_whitespace())).assert(0, &[])
}

#[test]
#[ignore = "needs real data"]
fn real_euroc_and_scanner_app_captures_are_tracked_with_no_flag() {
    for (name, max_error_cm) in [("euroc_mh01", 1.0), ("scanner_app", 3.0)] {
        let run = Run::of(&real_data(&format!("captures/{name}")), "");
        let error_cm = run.report()["ate_cm"].as_f64().unwrap();
        println!("{name}: ATE {error_cm:.2} cm");
        assert!(error_cm < max_error_cm && run.count("tracked") == run.count("frames"));
    }
}

#[test]
#[ignore = "needs real data"]
fn real_captures_are_described_and_only_unaligned_depth_is_warned_about() {
    let unaligned = real_data("captures/realsense_unaligned");
    let warned = describe(&unaligned, "--intrinsics 615,615,320,240").stderr;
    assert_says(&warned, &["does not line up", "--camera d435"]);
    assert_eq!(describe(&unaligned, "--camera d435").stderr, "");
    let entries = ["captures", "sequences"].map(|name| real_data(name).read_dir().unwrap());
    let paths = entries.into_iter().flatten().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| *path != unaligned) {
        let described = describe(&path, "");
        assert_says(&described.stdout, &["calibration   from"]);
        // Bonn's own lists name two images that the data set lacks.
        let mut warnings = described.stderr.lines().filter(|line| !line.contains("is absent"));
        assert_eq!(warnings.next(), None, "{}", path.display());
    }
}
