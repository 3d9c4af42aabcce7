//! Why a bag cannot be replayed.

use crate::geometry::{Size, Stamp};

/// What can be wrong with a RealSense or ROS recording.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BagFault {
    /// The file as a whole cannot be read, for the reason given.
    #[error("{0}")]
    Container(String),
    /// No topic holds the images that are needed.
    #[error("has no {wanted}; {choices}")]
    #[non_exhaustive]
    NoTopic {
        /// What was looked for.
        wanted: String,
        /// The topics that exist, and how to choose one.
        choices: String,
    },
    /// No colour image was taken near the time of a depth image.
    #[error(
        "no image of {colour} was taken or received near the time of one of {depth}; \
         choose others with `Topics::colour` and `Topics::depth`"
    )]
    #[non_exhaustive]
    Unpaired {
        /// The colour topic.
        colour: String,
        /// The depth topic.
        depth: String,
    },
    /// Stereo depth was requested, but one infrared stream or both are absent.
    #[error(
        "has no infrared pair to find depth from; turn `Topics::stereo` off, or record with \
         `Request::infrared` to keep both infrared streams"
    )]
    NoInfraredPair,
    /// There are two infrared streams, but depth cannot be found from them.
    #[error("{left} and {right} cannot give depth: {cause}")]
    #[non_exhaustive]
    UnfitInfraredPair {
        /// The left topic.
        left: String,
        /// The right topic.
        right: String,
        /// Why, and what to change.
        cause: String,
    },
    /// A stream's intrinsics are absent or unusable.
    #[error(
        "the intrinsics of {topic} are unknown: {cause}; pass `CalibrationOverride::intrinsics` \
         if depth is aligned to colour, or else `CalibrationOverride::calibration`"
    )]
    #[non_exhaustive]
    NoLens {
        /// The image topic.
        topic: String,
        /// What is wrong.
        cause: String,
    },
    /// Depth has a camera of its own, whose extrinsics are not stated.
    #[error(
        "nothing tells where the camera of {depth} is relative to that of {colour}; record \
         /tf_static or aligned depth, or pass `CalibrationOverride::calibration`"
    )]
    #[non_exhaustive]
    NoExtrinsics {
        /// The colour topic.
        colour: String,
        /// The depth topic.
        depth: String,
    },
    /// The depth scale is not stated.
    #[error(
        "does not state the unit of {topic}; pass `CalibrationOverride::depth_units_per_metre`, \
         such as 1000 for millimetres"
    )]
    #[non_exhaustive]
    NoDepthUnit {
        /// The depth topic.
        topic: String,
    },
    /// The calibration assumes registered depth, but the images differ in size.
    #[error(
        "colour is {colour} and depth is {depth}, so depth needs a calibration of its own; \
         pass `CalibrationOverride::calibration`, or choose aligned depth with \
         `Topics::depth`"
    )]
    #[non_exhaustive]
    Unaligned {
        /// The size of the colour images.
        colour: Size,
        /// The size of the depth images.
        depth: Size,
    },
    /// One image cannot be read.
    #[error("the image of {topic} at {stamp} cannot be read: {cause}")]
    #[non_exhaustive]
    Image {
        /// Its topic.
        topic: String,
        /// When it was taken.
        stamp: Stamp,
        /// What is wrong.
        cause: String,
    },
}
