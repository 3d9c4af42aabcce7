//! Our streams in the SDK's terms.

use crate::source::camera::Stream;
use realsense_rust::kind::{Rs2Format, Rs2StreamKind};
use realsense_rust::stream_profile::StreamProfile;
use realsense_sys as sys;

/// A stream's kind and index, and the formats that can be read, in order of preference.
pub(super) fn in_sdk_terms(stream: Stream) -> (Rs2StreamKind, Option<i32>, &'static [Rs2Format]) {
    use Rs2Format::{Bgr8, Bgra8, MotionXyz32F, Rgb8, Rgba8, Y8, Yuyv, Z16};
    match stream {
        Stream::Colour => (Rs2StreamKind::Color, None, &[Rgb8, Bgr8, Rgba8, Bgra8, Yuyv]),
        Stream::Depth => (Rs2StreamKind::Depth, None, &[Z16]),
        Stream::InfraredLeft => (Rs2StreamKind::Infrared, Some(1), &[Y8]),
        Stream::InfraredRight => (Rs2StreamKind::Infrared, Some(2), &[Y8]),
        Stream::Gyro => (Rs2StreamKind::Gyro, None, &[MotionXyz32F]),
        Stream::Accel => (Rs2StreamKind::Accel, None, &[MotionXyz32F]),
    }
}

/// Takes the SDK's own numbers, which may be newer than any that `realsense-rust` has a name for.
fn by_numbers(kind: i64, format: i64, index: i32) -> Option<Stream> {
    use Stream::{Accel, Colour, Depth, Gyro, InfraredLeft, InfraredRight};
    [Colour, Depth, InfraredLeft, InfraredRight, Gyro, Accel].into_iter().find(|&stream| {
        let (own_kind, own_index, formats) = in_sdk_terms(stream);
        own_kind as i64 == kind
            && own_index.is_none_or(|own| own == index)
            && formats.iter().any(|&own| own as i64 == format)
    })
}

pub(super) fn stream(profile: &StreamProfile) -> Option<Stream> {
    by_numbers(profile.kind() as i64, profile.format() as i64, profile.index() as i32)
}

/// Returns `None` for a stream or a format that is not read.
///
/// # Safety
/// `profile` must be alive.
pub(super) unsafe fn stream_of(profile: *const sys::rs2_stream_profile) -> Option<Stream> {
    let (mut kind, mut format) = (0, 0);
    let [mut index, mut id, mut rate] = [0; 3];
    // SAFETY: the caller vouches for the profile, and each other argument is ours to write to.
    unsafe {
        let mut error = std::ptr::null_mut();
        sys::rs2_get_stream_profile_data(
            profile,
            &mut kind,
            &mut format,
            &mut index,
            &mut id,
            &mut rate,
            &mut error,
        );
        // A failure leaves the kind at 0, which is no stream.
        if !error.is_null() {
            sys::rs2_free_error(error);
        }
    }
    by_numbers(kind.into(), format.into(), index)
}
