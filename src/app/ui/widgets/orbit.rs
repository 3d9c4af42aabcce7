//! The orbiting camera of the 3D view, and its point renderer.

use super::canvas::wheel;
use super::layout::round_step;
use super::style::{BACKDROP, TEXT, rgb, small};
use bundleflow::geometry::Pose;
use bundleflow::output::viewing::ColouredPoint;
use eframe::egui::{
    Align2, ColorImage, Painter, PointerButton, Pos2, Rect, Response, Ui, Vec2, vec2,
};
use nalgebra::{Isometry3, Matrix4, Point3, Translation3, UnitQuaternion, Vector3};
use std::f32::consts::FRAC_PI_2;

const NEAR_M: f32 = 0.005;
/// The focal length, as a multiple of the view's shorter side.
const FOCAL: f32 = 1.3;

#[derive(Clone, Copy, PartialEq)]
pub struct Orbit {
    pub target: Point3<f32>,
    pub distance_m: f32,
    pub yaw_rad: f32,
    pub pitch_rad: f32,
    /// The rotation at which yaw and pitch are zero. Its y axis points down.
    pub upright: UnitQuaternion<f32>,
}

impl Default for Orbit {
    fn default() -> Self {
        Self {
            target: Point3::origin(),
            distance_m: 4.0,
            yaw_rad: 0.25,
            pitch_rad: -0.55,
            upright: UnitQuaternion::identity(),
        }
    }
}

impl Orbit {
    fn rotation(&self) -> UnitQuaternion<f32> {
        self.upright
            * UnitQuaternion::from_axis_angle(&Vector3::y_axis(), self.yaw_rad)
            * UnitQuaternion::from_axis_angle(&Vector3::x_axis(), self.pitch_rad)
    }

    /// Dragging rotates, dragging with another button or Shift pans, and the wheel zooms.
    /// Returns whether the user has panned or zoomed, which ends automatic framing.
    pub fn handle_input(&mut self, ui: &Ui, response: &Response) -> bool {
        let drag = response.drag_delta();
        let zoom = if response.hovered() { wheel(ui) } else { 1.0 };
        self.distance_m = (self.distance_m / zoom).clamp(0.02, 2000.0);
        if response.dragged_by(PointerButton::Primary) && !ui.input(|input| input.modifiers.shift) {
            self.yaw_rad += 0.008 * drag.x;
            self.pitch_rad = (self.pitch_rad - 0.008 * drag.y).clamp(-FRAC_PI_2, FRAC_PI_2);
            return zoom != 1.0;
        }
        let pan_m = drag * self.distance_m / (FOCAL * response.rect.size().min_elem());
        self.target -= self.rotation() * Vector3::new(pan_m.x, pan_m.y, 0.0);
        zoom != 1.0 || drag != Vec2::ZERO
    }

    /// Fits all of `path`, and all of `cloud` but its outliers, into a view of `size`.
    pub fn fit(&mut self, path: &[Point3<f32>], cloud: &[Point3<f32>], size: Vec2) {
        let eye_from_world = self.rotation().inverse();
        let tan_half_fov = size * (0.43 / (FOCAL * size.min_elem()));
        // How far out, along an axis, each side of the view must pass through the plane z = 0.
        let reach = |axis: usize, sign: f32| {
            let furthest = |points: &[Point3<f32>], percent: usize| {
                let rotated = points.iter().map(|point| eye_from_world * point);
                let mut out: Vec<f32> =
                    rotated.map(|at| sign * at[axis] - tan_half_fov[axis] * at.z).collect();
                let rank = out.len().checked_sub(1)? * percent / 100;
                Some(*out.select_nth_unstable_by(rank, f32::total_cmp).1)
            };
            furthest(path, 100)
                .into_iter()
                .chain(furthest(cloud, 99))
                .reduce(f32::max)
                .unwrap_or(0.0)
        };
        let [(x, behind_x), (y, behind_y)] = [0, 1].map(|axis| {
            let (high, low) = (reach(axis, 1.0), reach(axis, -1.0));
            (0.5 * (high - low), 0.5 * (high + low) / tan_half_fov[axis])
        });
        let depths = path.iter().chain(cloud).map(|point| (eye_from_world * point).z);
        let z = depths.sum::<f32>() / (path.len() + cloud.len()).max(1) as f32;
        self.target = self.rotation() * Point3::new(x, y, z);
        self.distance_m = (z + behind_x.max(behind_y)).max(0.1);
    }

    /// Draws the world's axes, and a bar of a round length at the distance of the target.
    pub fn draw_axes_and_scale(&self, painter: &Painter, rect: Rect) {
        let px_per_m = self.eye(rect).focal / self.distance_m;
        let length_m = round_step(f64::from(50.0 / px_per_m)) as f32;
        let end = rect.right_bottom() - vec2(10.0, 8.0);
        let bar = [end - vec2(length_m * px_per_m, 0.0), end];
        painter.line_segment(bar, (5.0, BACKDROP));
        painter.line_segment(bar, (2.0, TEXT));
        painter.text(
            end - vec2(0.0, 4.0),
            Align2::RIGHT_BOTTOM,
            format!("{length_m} m"),
            small(),
            TEXT,
        );
        let origin = rect.right_top() + vec2(-34.0, 34.0);
        for (axis, name) in ["x", "y", "z"].into_iter().enumerate() {
            let along = self.rotation().inverse() * Vector3::ith(axis, 1.0);
            let along = vec2(along.x, along.y);
            let mut colour = [110; 3];
            colour[axis] = 255;
            painter.line_segment([origin, origin + 19.0 * along], (1.5, rgb(colour)));
            painter.text(origin + 27.0 * along, Align2::CENTER_CENTER, name, small(), rgb(colour));
        }
    }

    pub fn eye(&self, rect: Rect) -> Eye {
        let eye_from_world = Translation3::new(0.0, 0.0, self.distance_m)
            * self.rotation().inverse()
            * Translation3::from(-self.target.coords);
        Eye { eye_from_world, centre: rect.center(), focal: FOCAL * rect.size().min_elem() }
    }
}

/// A pinhole camera that projects the world onto the screen.
pub struct Eye {
    eye_from_world: Isometry3<f32>,
    centre: Pos2,
    focal: f32,
}

impl Eye {
    fn screen(&self, point: Point3<f32>) -> Pos2 {
        self.centre + vec2(point.x, point.y) * (self.focal / point.z)
    }

    /// `eye_from_world`, and the projection to OpenGL's clip space for a view of `size`.
    pub fn matrices(&self, size: Vec2) -> [Matrix4<f32>; 2] {
        /// A nearer plane would spend the depth buffer on nothing.
        const CLIPPED_M: f32 = 0.05;
        let mut clip_from_eye = Matrix4::from_diagonal(
            &[2.0 * self.focal / size.x, -2.0 * self.focal / size.y, 1.0, 0.0].into(),
        );
        (clip_from_eye.m34, clip_from_eye.m43) = (-2.0 * CLIPPED_M, 1.0);
        [self.eye_from_world.to_matrix(), clip_from_eye]
    }

    pub fn project(&self, world: Point3<f32>) -> Option<Pos2> {
        Some(self.eye_from_world * world).filter(|at| at.z > NEAR_M).map(|at| self.screen(at))
    }

    /// Projects the part of a line that lies in front of the near plane.
    pub fn project_line(&self, ends: [Point3<f32>; 2]) -> Option<[Pos2; 2]> {
        let [a, b] = ends.map(|end| self.eye_from_world * end);
        let cut = |end: Point3<f32>, other: Point3<f32>| {
            let share = if end.z < NEAR_M { (NEAR_M - end.z) / (other.z - end.z) } else { 0.0 };
            self.screen(end + (other - end) * share)
        };
        (a.z.max(b.z) > NEAR_M).then(|| [cut(a, b), cut(b, a)])
    }

    /// Draws each camera's points with a depth buffer, on a picture of `size` about the centre.
    pub fn splat<'a>(
        &self,
        size: Vec2,
        clouds: impl Iterator<Item = (Pose, &'a [ColouredPoint])>,
    ) -> ColorImage {
        /// The width of a point: about the spacing of a keyframe's at 2 m.
        const POINT_M: f32 = 0.02;
        let [width, height] = [size.x, size.y].map(|side| side.max(1.0) as usize);
        let mut picture = ColorImage::filled([width, height], BACKDROP);
        let pixels = picture.pixels_mut();
        let mut nearest_m = vec![f32::INFINITY; width * height];
        for (world_from_camera, points) in clouds {
            let eye_from_camera =
                (self.eye_from_world * world_from_camera.cast::<f32>()).to_matrix();
            for point in points {
                let at = eye_from_camera.transform_point(&point.point_m.into());
                let screen = self.screen(at) - self.centre + 0.5 * size;
                if !(at.z > NEAR_M && screen.min_elem() >= 0.0 && screen.x < width as f32) {
                    continue;
                }
                let side = (POINT_M * self.focal / at.z + 0.5).clamp(2.0, 5.0) as usize;
                let (left, top) = (screen.x as usize, screen.y as usize);
                for y in top..top.saturating_add(side).min(height) {
                    for index in y * width + left..y * width + (left + side).min(width) {
                        if at.z < nearest_m[index] {
                            // The points are dimmed, so that the paths stand out.
                            let colour = point.colour.map(|level| level - level / 4);
                            nearest_m[index] = at.z;
                            pixels[index] = rgb(colour);
                        }
                    }
                }
            }
        }
        picture
    }
}
