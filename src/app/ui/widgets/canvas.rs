//! A picture that can be zoomed and panned. Its coordinates are the undistorted image's pixels.

use super::style::BACKDROP;
use eframe::egui::{
    Color32, Context, Painter, Pos2, Rect, Sense, TextureId, Ui, Vec2, emath::RectTransform, pos2,
};

const MAX_ZOOM: f32 = 64.0;

/// The part of the image in view. Pictures that share one move together.
#[derive(Clone, Copy)]
pub struct Zoom {
    /// The centre of the view, as a share of the image's size.
    centre: Vec2,
    factor: f32,
    /// The pixel that was under the pointer at the last repaint, in any of the pictures.
    pub pointer: Option<Pos2>,
    /// The same for this repaint, as far as it has been drawn.
    next_pointer: Option<Pos2>,
}

impl Default for Zoom {
    fn default() -> Self {
        Self { centre: Vec2::splat(0.5), factor: 1.0, pointer: None, next_pointer: None }
    }
}

impl Zoom {
    /// Must be called once in each repaint, after the pictures are drawn.
    pub fn end_repaint(&mut self, window: &Context) {
        if std::mem::replace(&mut self.pointer, self.next_pointer.take()) != self.pointer {
            window.request_repaint();
        }
    }

    /// The pixels in `view`, whose centres are at whole numbers.
    fn visible(&self, image: Vec2, view: Vec2) -> Rect {
        let scale = (view / image).min_elem() * self.factor;
        Rect::from_center_size((self.centre * image - Vec2::splat(0.5)).to_pos2(), view / scale)
    }
}

pub struct Canvas {
    pub painter: Painter,
    pub screen_from_image: RectTransform,
    pub is_hovered: bool,
}

impl Canvas {
    /// Uses `rect` for an image of `size`. Scrolling zooms, dragging pans, and a double click resets.
    pub fn new(ui: &mut Ui, rect: Rect, id: usize, size: Vec2, zoom: &mut Zoom) -> Self {
        let response =
            ui.interact(rect, ui.scope_id().with(("canvas", id)), Sense::click_and_drag());
        let under =
            |zoom: &Zoom, at| RectTransform::from_to(rect, zoom.visible(size, rect.size())) * at;
        if let Some(pointer) = response.hover_pos() {
            let before = under(zoom, pointer - response.drag_delta());
            zoom.factor = (zoom.factor * wheel(ui)).clamp(1.0, MAX_ZOOM);
            zoom.centre += (before - under(zoom, pointer)) / size;
        }
        if response.double_clicked() {
            zoom.factor = 1.0;
        }
        let half = (0.5 * zoom.visible(size, rect.size()).size() / size).min(Vec2::splat(0.5));
        zoom.centre = zoom.centre.clamp(half, Vec2::splat(1.0) - half);
        let pixel = response.hover_pos().map(|pointer| under(zoom, pointer).round());
        let pixel = pixel.filter(|at| at.x >= 0.0 && at.y >= 0.0 && at.x < size.x && at.y < size.y);
        zoom.next_pointer = zoom.next_pointer.or(pixel);

        let painter = ui.painter_at(rect);
        painter.rect_filled(rect, 0.0, BACKDROP);
        let screen_from_image = RectTransform::from_to(zoom.visible(size, rect.size()), rect);
        Self { painter, screen_from_image, is_hovered: response.hovered() }
    }

    /// Draws a picture whose pixel (x, y) lies at the image's (x, y) times `step`.
    pub fn picture(&self, (texture, size): (TextureId, Vec2), step: f32, opacity: f32) {
        let covered = Rect::from_min_size(pos2(-0.5 * step, -0.5 * step), size * step);
        let whole = Rect::from_min_max(Pos2::ZERO, pos2(1.0, 1.0));
        let tint = Color32::WHITE.gamma_multiply(opacity);
        self.painter.image(texture, self.screen_from_image.transform_rect(covered), whole, tint);
    }

    pub fn at(&self, pixel: [f32; 2]) -> Pos2 {
        self.screen_from_image * Pos2::from(pixel)
    }

    /// Marks the pixel that the pointer is over in another picture.
    pub fn mirror_pointer(&self, zoom: &Zoom) {
        if !self.is_hovered
            && let Some(pixel) = zoom.pointer
        {
            for (width, colour) in [(3.0, Color32::BLACK), (1.2, Color32::WHITE)] {
                self.painter.circle_stroke(self.screen_from_image * pixel, 5.0, (width, colour));
            }
        }
    }
}

/// The factor by which the wheel or a pinch has zoomed since the last repaint.
pub fn wheel(ui: &Ui) -> f32 {
    ui.input(|input| input.zoom_delta() * (input.smooth_scroll_delta().y / 200.0).exp())
}
