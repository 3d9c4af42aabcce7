//! Copies the SDK's frames into samples. Holding the frames would exhaust the SDK's pool.

use super::sdk::{Handle, call};
use super::streams::stream_of;
use crate::geometry::{Size, Stamp};
use crate::image::Image;
use crate::source::Raw;
use crate::source::camera::{Domain, Sample, Stream};
use crate::source::sdk::{self, rgb_from_yuv};
use realsense_rust::frame::{AccelFrame, ColorFrame, DepthFrame, GyroFrame, InfraredFrame};
use realsense_rust::frame::{FrameEx, ImageFrame};
use realsense_rust::kind::{Rs2Extension, Rs2Format, Rs2TimestampDomain};
use realsense_sys as sys;
use std::ptr::NonNull;
use std::sync::Arc;

type Frame = Handle<sys::rs2_frame>;

/// The samples in a frame or a frameset.
///
/// # Safety
/// The caller must give up `frame`.
pub(super) unsafe fn samples(frame: *mut sys::rs2_frame) -> Vec<Sample> {
    let composite = Rs2Extension::CompositeFrame as _;
    // SAFETY: the frame is ours, each index is within it, and an extracted frame is ours too.
    unsafe {
        let Ok(frame) = Handle::new(|_| frame, sys::rs2_release_frame) else { return Vec::new() };
        if !matches!(call(|e| sys::rs2_is_frame_extendable_to(frame.get(), composite, e)), Ok(1..))
        {
            return Vec::from_iter(sample_of(frame));
        }
        let count = call(|e| sys::rs2_embedded_frames_count(frame.get(), e)).unwrap_or(0);
        let part = |index| {
            Handle::new(|e| sys::rs2_extract_frame(frame.get(), index, e), sys::rs2_release_frame)
        };
        (0..count).filter_map(|index| sample_of(part(index).ok()?)).collect()
    }
}

fn sample_of(frame: Frame) -> Option<Sample> {
    // SAFETY: the frame is alive, and so is its profile.
    let stream =
        unsafe { stream_of(call(|e| sys::rs2_get_frame_stream_profile(frame.get(), e)).ok()?)? };
    Some(match stream {
        Stream::Depth => {
            let frame: DepthFrame = typed(frame)?;
            let image = pixels(&frame, |[low, high]| [u16::from_le_bytes([low, high])])?;
            sample(&frame, |stamp| Raw::Depth { stamp, image })
        }
        Stream::Colour => {
            let frame: ColorFrame = typed(frame)?;
            let image = colour(&frame)?;
            sample(&frame, |stamp| Raw::Colour { stamp, image })
        }
        Stream::InfraredLeft | Stream::InfraredRight => {
            let frame: InfraredFrame = typed(frame)?;
            let index = frame.stream_profile().index() as u8;
            let image = pixels(&frame, |y: [u8; 1]| y)?;
            sample(&frame, |stamp| Raw::Infrared { index, stamp, image })
        }
        Stream::Gyro => {
            let frame: GyroFrame = typed(frame)?;
            let rad_per_s = frame.rotational_velocity().map(f64::from);
            sample(&frame, |stamp| Raw::Gyro { stamp, rad_per_s })
        }
        Stream::Accel => {
            let frame: AccelFrame = typed(frame)?;
            let m_per_s2 = frame.acceleration().map(f64::from);
            sample(&frame, |stamp| Raw::Accel { stamp, m_per_s2 })
        }
    })
}

/// Hands the frame to one of `realsense-rust`'s types, which releases it unless the conversion fails.
fn typed<F: TryFrom<NonNull<sys::rs2_frame>>>(frame: Frame) -> Option<F> {
    let typed = F::try_from(frame.pointer).ok()?;
    std::mem::forget(frame);
    Some(typed)
}

fn colour(frame: &ColorFrame) -> Option<Arc<Image<[u8; 3]>>> {
    match frame.stream_profile().format() {
        Rs2Format::Rgb8 => pixels(frame, |rgb: [u8; 3]| [rgb]),
        Rs2Format::Bgr8 => pixels(frame, |[b, g, r]| [[r, g, b]]),
        Rs2Format::Rgba8 => pixels(frame, |[r, g, b, _]| [[r, g, b]]),
        Rs2Format::Bgra8 => pixels(frame, |[b, g, r, _]| [[r, g, b]]),
        Rs2Format::Yuyv => pixels(frame, |[y0, u, y1, v]| [y0, y1].map(|y| rgb_from_yuv(y, u, v))),
        _ => None,
    }
}

fn sample(frame: &impl FrameEx, raw: impl FnOnce(Stamp) -> Raw) -> Sample {
    let domain = match frame.timestamp_domain() {
        Rs2TimestampDomain::HardwareClock => Domain::Hardware,
        Rs2TimestampDomain::GlobalTime => Domain::Global,
        Rs2TimestampDomain::SystemTime => Domain::System,
    };
    Sample::new(
        raw(Stamp::from_nanos(sdk::stamp_ns(frame.timestamp()))),
        frame.frame_number(),
        domain,
    )
}

/// Converts each group of `BYTES` bytes to `PIXELS` pixels. Returns `None` for a truncated frame.
fn pixels<Kind, P, const BYTES: usize, const PIXELS: usize>(
    frame: &ImageFrame<Kind>,
    convert: impl Fn([u8; BYTES]) -> [P; PIXELS],
) -> Option<Arc<Image<P>>> {
    // SAFETY: the SDK keeps this many bytes there until `frame`, which we borrow, is released.
    let bytes = unsafe {
        std::slice::from_raw_parts(
            std::ptr::from_ref(frame.get_data()).cast::<u8>(),
            frame.get_data_size(),
        )
    };
    let size = Size::new(frame.width(), frame.height());
    let mut pixels = Vec::with_capacity(size.area().min(bytes.len()));
    for row in bytes.chunks(frame.stride().max(1)).take(size.height) {
        let (groups, _) = row.get(..size.width / PIXELS * BYTES)?.as_chunks();
        pixels.extend(groups.iter().flat_map(|&group| convert(group)));
    }
    Image::from_pixels(size, pixels).map(Arc::new)
}
