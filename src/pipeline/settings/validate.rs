//! Checks each value's range, and the rules between values.

use super::{CaptureSettings, Settings, SettingsError};

impl Settings {
    /// Names the first value that cannot be used.
    pub fn validate(&self) -> Result<(), SettingsError> {
        self.capture.validate()?;
        self.noise.validate()?;
        self.stereo.check()?;
        self.depth.validate()?;
        self.sift.validate()?;
        self.matching.validate()?;
        self.verify.validate()?;
        self.shutter.validate()?;
        self.self_calibration.validate()?;
        self.align.validate()?;
        self.flow.validate()?;
        self.scene_flow.validate()?;
        self.motion.validate()?;
        self.tracking.validate()?;
        self.imu.validate()?;
        self.odometry.validate()?;
        self.map.validate()?;
        self.fusion.validate()?;
        self.dense.validate()?;
        self.after_changes()?;
        let require = |holds: bool, key: &str, cause: &str| {
            if holds { Ok(()) } else { Err(SettingsError::unusable(key, cause)) }
        };
        let CaptureSettings { first_frame, end_frame, .. } = self.capture;
        require(
            end_frame == 0 || end_frame > first_frame,
            "capture.end_frame",
            "it must be 0 or above capture.first_frame",
        )?;
        require(
            self.map.min_loop_inliers <= self.matching.max_matches as usize,
            "map.min_loop_inliers",
            "it must not be above matching.max_matches",
        )?;
        require(
            self.depth.max_m > self.depth.min_m,
            "depth.max_m",
            "it must be above depth.min_m",
        )?;
        require(
            self.verify.min_inliers <= self.matching.max_matches,
            "verify.min_inliers",
            "it must not be above matching.max_matches",
        )
    }
}
