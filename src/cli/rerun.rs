//! `--rerun`, in builds with that feature and without.

#[cfg(feature = "rerun")]
pub use bundleflow::output::{RerunLog, RerunTarget};
#[cfg(not(feature = "rerun"))]
pub use unbuilt::{RerunLog, RerunTarget};

/// Types without values, so that the flag is refused and the rest still compiles.
#[cfg(not(feature = "rerun"))]
mod unbuilt {
    use bundleflow::eval::Trajectory;
    use bundleflow::output::viewing::Shed;
    use bundleflow::pipeline::{FrameReport, Outcome};
    use bundleflow::source::SourceInfo;
    use std::io::Result;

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

        pub fn offer(&self, _: &FrameReport) {}

        pub fn note(&self, _: &str) {}

        pub fn finish(self, _: &Outcome) -> Result<Shed> {
            match self {}
        }
    }
}
