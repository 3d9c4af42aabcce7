//! `--rerun`, in builds with that feature and without.

#[cfg(feature = "rerun")]
pub use bundleflow::output::{RerunLog, RerunTarget};
#[cfg(not(feature = "rerun"))]
pub use disabled::{RerunLog, RerunTarget, finish};

/// Finishes the log. An incomplete file is an error, but a closed viewer is only a warning.
#[cfg(feature = "rerun")]
pub fn finish(log: RerunLog, outcome: &bundleflow::pipeline::Outcome) -> anyhow::Result<()> {
    use anyhow::Context;
    use bundleflow::output::RerunError;
    match log.finish(outcome) {
        Err(lost @ RerunError::ViewerLost { .. }) => eprintln!("warning: {lost}"),
        finished => {
            let shed = finished.context("the results are saved, but rerun's log is not whole")?;
            if let frames @ 1.. = shed.pictures {
                eprintln!(
                    "note: rerun has no pictures of {frames} frames, which came too fast; \
                     a lower --speed keeps them"
                );
            }
        }
    }
    Ok(())
}

/// Uninhabited stand-ins, so that the flag is refused and the callers still compile.
#[cfg(not(feature = "rerun"))]
mod disabled {
    use anyhow::Result;
    use bundleflow::eval::Trajectory;
    use bundleflow::pipeline::{FrameReport, LiveVolume, Outcome};
    use bundleflow::source::SourceInfo;

    #[derive(Clone)]
    pub enum RerunTarget {}

    impl std::str::FromStr for RerunTarget {
        type Err = &'static str;

        fn from_str(_: &str) -> std::result::Result<Self, Self::Err> {
            Err("this build has no rerun logging: rebuild with `--features rerun`")
        }
    }

    pub enum RerunLog {}

    impl RerunLog {
        pub fn open(
            target: &RerunTarget,
            _: bool,
            _: &SourceInfo,
            _: Option<&Trajectory>,
        ) -> Result<Self> {
            match *target {}
        }

        pub fn show_volume(&self, _: &LiveVolume) {}

        pub fn offer(&self, _: &FrameReport) {}

        pub fn note(&self, _: &str) {}
    }

    pub fn finish(log: RerunLog, _: &Outcome) -> Result<()> {
        match log {}
    }
}
