//! The camera, and what it saw in one frame.
//!
//! The viewer keeps showing an encoded image after it has been cleared. So only the colour image is
//! encoded, and a black one is logged in place of a missing one.

use super::convert::{colour, position, transform};
use super::frame_logger::FrameLogger;
use crate::geometry::Size;
use crate::image::{self, Image};
use crate::output::viewing::{Lens, Palette, fate_style, state_colour};
use crate::pipeline::inspect::{Comparison, Fate, Field, Line, Matching, Pictures, Quantity};
use crate::pipeline::{FrameReport, Tracking};
use rerun::components::{Colormap, MagnificationFilter};
use rerun::{
    Arrows3D, DepthImage, EncodedImage, LineStrips2D, MediaType, Pinhole, Points2D, Points3D,
    Radius, TransformAxes3D,
};

const CAMERA: &str = "world/camera";
pub(super) const IMAGE: &str = "world/camera/image";
pub(super) const COLOUR: &str = "world/camera/image/colour";
pub(super) const DEPTH: &str = "world/camera/depth";
pub(super) const STILL_KEYPOINT: [u8; 3] = [255, 255, 255];
/// Flow arrows stand on a grid with about this many columns.
const ARROW_COLUMNS: usize = 40;
/// An arrow shows this many frames of motion.
pub(super) const ARROW_FRAMES: f32 = 5.0;
const FRUSTUM_M: f32 = 0.15;
/// The draw order of matches. The viewer draws points at 30, which would hide a short match.
const OVER_KEYPOINTS: f32 = 40.0;

/// The entity of a field's picture.
pub(super) fn entity_of(quantity: Quantity) -> String {
    if quantity == Quantity::Depth {
        return format!("{DEPTH}/tracked");
    }
    format!("pictures/{}", Palette::name(quantity).0.to_lowercase().replace(' ', "_"))
}

/// The viewer's pixels have their corners at whole numbers, where ours have their centres.
fn in_viewer(pixel: [f32; 2]) -> [f32; 2] {
    pixel.map(|at| at + 0.5)
}

/// The indices of the pairs whose matches are drawn: the pair with the previous frame, and the best
/// pair with a keyframe.
pub(super) fn drawn_pairs(matching: &Matching) -> [Option<usize>; 2] {
    let pairs = || matching.pairs.iter().enumerate();
    let latest = pairs().max_by_key(|(_, pair)| (!pair.report.is_loaded, pair.report.target));
    let merit = |pair: &Comparison| (pair.report.rejection.is_none(), pair.report.rigid);
    let best = pairs().filter(|(_, pair)| pair.is_keyframe).max_by_key(|(_, pair)| merit(pair));
    [latest, best].map(|pair| Some(pair?.0))
}

/// The viewer would otherwise draw the camera's axes, even at the origin when there is no pose.
pub(super) fn hide_axes(logger: &FrameLogger) {
    for entity in [CAMERA, IMAGE] {
        logger.log_static(entity, &TransformAxes3D::new(0.0));
    }
}

fn jpeg(image: &Image<[u8; 3]>) -> Option<EncodedImage> {
    let bytes = image::jpeg(image.size(), image.pixels().as_flattened()).ok()?;
    Some(EncodedImage::new(bytes).with_media_type(MediaType::jpeg()))
}

fn resolution(Size { width, height }: Size) -> [u32; 2] {
    [width as u32, height as u32]
}

pub(super) struct CameraLogger<'a> {
    pub logger: &'a mut FrameLogger,
    pub lens: &'a Lens,
}

impl CameraLogger<'_> {
    pub fn frame(&mut self, report: &FrameReport) {
        let estimate = report.tracking.estimate();
        // Without a pose there is no pinhole either, or the frustum would stand at the origin.
        if let Some(estimate) = estimate {
            self.logger.show(CAMERA, &transform(&estimate.world_from_camera));
            self.pinhole(IMAGE, self.lens.size(), 1);
        }
        if let Tracking::Predicted { world_from_camera, .. } = &report.tracking {
            let guess = Points3D::new([position(world_from_camera)])
                .with_colors([colour(state_colour("predicted"))])
                .with_radii([Radius::new_ui_points(4.0)])
                .with_labels(["predicted"]);
            self.logger.show("world/predicted", &guess);
        }
        let image = report.inspection.as_ref().and_then(|inspection| inspection.image.as_ref());
        if let Some(picture) = image.and_then(|image| jpeg(&self.lens.undistort(image.colour()))) {
            self.logger.show(COLOUR, &picture);
        } else if self.logger.is_stale(COLOUR)
            && let Some(black) = jpeg(&Image::filled(self.lens.size(), [0; 3]))
        {
            self.logger.log(COLOUR, &black);
        }
        let Some(inspection) = &report.inspection else { return };
        if let Some(matching) = &inspection.matching {
            self.matching(matching);
        }
        let Some(pictures) = &inspection.pictures else { return };
        let pairs = inspection.matching.as_deref().map(drawn_pairs).unwrap_or_default();
        let agreement = |pair: Option<usize>| Some(&pictures.agreement.get(pair?)?.as_ref()?[0]);
        for field in pictures.fields.iter().chain(agreement(pairs[1]).or(agreement(pairs[0]))) {
            match field.quantity() {
                Quantity::Depth => self.depth(field, estimate.is_some()),
                _ => self.picture(field),
            }
        }
        if estimate.is_some()
            && let Some(arrows) = self.arrows(pictures)
        {
            self.logger.show(&format!("{CAMERA}/flow"), &arrows);
        }
    }

    /// Logs the pinhole of a grid whose pixels lie `step` image pixels apart.
    fn pinhole(&mut self, entity: &str, size: Size, step: usize) {
        let lens = self.lens.pinhole();
        let scaled = |pixels: f64| pixels as f32 / step as f32;
        let resolution = resolution(size).map(|side| side as f32);
        let pinhole =
            Pinhole::from_focal_length_and_resolution([lens.fx, lens.fy].map(scaled), resolution)
                .with_principal_point(in_viewer([lens.cx, lens.cy].map(scaled)))
                .with_image_plane_distance(FRUSTUM_M)
                .with_color(colour([255; 3]));
        self.logger.show(entity, &pinhole);
    }

    /// Logs depth in millimetres, so that the viewer can unproject it and show values.
    fn depth(&mut self, field: &Field, has_pose: bool) {
        let depth_mm = Image::from_fn(field.size(), |x, y| {
            field.at(x, y).map_or(0, |[depth_m, ..]| (1000.0 * depth_m + 0.5) as u16)
        });
        let bytes: Vec<u8> = depth_mm.pixels().iter().flat_map(|mm| mm.to_le_bytes()).collect();
        let picture = DepthImage::from_gray16(bytes, resolution(field.size()))
            .with_meter(1000.0)
            .with_colormap(Colormap::Viridis)
            .with_depth_range([0.0, 1000.0 * f64::from(Palette::default().far_m)]);
        self.logger.show(&entity_of(Quantity::Depth), &picture);
        if has_pose {
            self.pinhole(DEPTH, field.size(), field.step());
        }
    }

    fn picture(&mut self, field: &Field) {
        let bytes = Palette::default().paint(field).pixels().as_flattened().to_vec();
        let picture = rerun::Image::from_rgb24(bytes, resolution(field.size()))
            .with_magnification_filter(MagnificationFilter::Nearest);
        self.logger.show(&entity_of(field.quantity()), &picture);
    }

    fn matching(&mut self, matching: &Matching) {
        let marks = &matching.keypoints;
        let colours = [STILL_KEYPOINT, fate_style(Fate::Moving).1].map(colour);
        let keypoints = Points2D::new(marks.iter().map(|mark| in_viewer(mark.pixel)))
            .with_colors(marks.iter().map(|mark| colours[usize::from(mark.is_moving)]))
            .with_radii([Radius::new_ui_points(1.2)]);
        self.logger.show(&format!("{IMAGE}/keypoints"), &keypoints);

        for (name, pair) in ["previous", "keyframe"].into_iter().zip(drawn_pairs(matching)) {
            let Some(lines) = pair.map(|pair| &matching.pairs[pair].matches) else { continue };
            let ends = |line: &Line| {
                [marks[usize::from(line.keypoint)].pixel, line.target_pixel].map(in_viewer)
            };
            let matches = LineStrips2D::new(lines.iter().map(ends))
                .with_colors(lines.iter().map(|line| colour(fate_style(line.fate).1)))
                .with_radii([Radius::new_ui_points(0.75)])
                .with_draw_order(OVER_KEYPOINTS);
            self.logger.show(&format!("{IMAGE}/matches/{name}"), &matches);
        }
    }

    /// Arrows of the residual scene flow on masked pixels. Elsewhere that flow is only noise.
    fn arrows(&self, pictures: &Pictures) -> Option<Arrows3D> {
        let depth = pictures.field(Quantity::Depth)?;
        let moving = pictures.field(Quantity::Moving)?;
        let flow = pictures.field(Quantity::ResidualFlow)?;
        let size = self.lens.size();
        let step = (size.width / ARROW_COLUMNS).max(1);
        let along = |side: usize| (step / 2..side).step_by(step).map(|at| at as f32);
        let arrow = |pixel| {
            moving.under(pixel).filter(|&[probability, ..]| probability > 0.5)?;
            Some((self.lens.unproject(pixel, depth.under(pixel)?[0]), flow.under(pixel)?))
        };
        let pixels = along(size.height).flat_map(|y| along(size.width).map(move |x| [x, y]));
        let (origins, motions_m): (Vec<_>, Vec<_>) = pixels.filter_map(arrow).unzip();
        let vectors = motions_m.iter().map(|motion_m| motion_m.map(|part| ARROW_FRAMES * part));
        let arrows = Arrows3D::from_vectors(vectors).with_origins(origins).with_radii([0.005]);
        Some(arrows.with_colors([colour(fate_style(Fate::Moving).1)]))
    }
}
