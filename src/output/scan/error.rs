//! Why nothing can be made of a scan.

use crate::geometry::Stamp;
use crate::output::error::OutputError;
use crate::pipeline::{MapError, PipelineError};
use crate::source::SourceError;
use crate::vision::VisionError;

/// Why no surface can be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ScanError {
    /// The settings or the camera cannot be used.
    #[error(transparent)]
    Pipeline(#[from] PipelineError),
    /// The map cannot be read.
    #[error(transparent)]
    Map(#[from] MapError),
    /// The map has keyframes only in these segments.
    #[error("the map has no keyframe to fuse there; its segments are {0:?}")]
    NoKeyframes(Vec<usize>),
    /// The calibration that the run found cannot be read.
    #[error("{0}; delete the file to fuse with the stated calibration")]
    Calibration(SourceError),
    /// No frame of the recording has a pose.
    #[error("none of the recording's stamps has a pose; give the recording that was tracked")]
    OtherRecording,
    /// A frame's images cannot be read.
    #[error("the frame at {stamp} s cannot be read: {cause}")]
    #[non_exhaustive]
    Frame {
        /// When it was taken.
        stamp: Stamp,
        /// What is wrong.
        cause: String,
    },
    /// The TSDF would take more than this many megabytes.
    #[error(
        "the voxels would take over {0} MB; choose a larger `fusion.voxel_m`, or raise \
         `fusion.max_memory_mb`"
    )]
    TooLarge(usize),
    /// The frames that the run kept cannot be read.
    #[error("{0}; delete the file to fuse the keyframes alone")]
    Views(MapError),
    /// The texture has too many pieces.
    #[error(
        "the texture does not fit into its atlas; decimate the mesh, or export a part of the run"
    )]
    Atlas,
    /// A file cannot be written.
    #[error(transparent)]
    Output(#[from] OutputError),
}

impl From<VisionError> for ScanError {
    fn from(error: VisionError) -> Self {
        Self::Pipeline(error.into())
    }
}
