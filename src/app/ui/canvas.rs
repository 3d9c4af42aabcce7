//! A frame's picture that can be zoomed and dragged, in the pixels of the undistorted image.

use super::look::BACKDROP;
use eframe::egui::{
    Color32, ColorImage, Context, Painter, Pos2, Rect, Sense, TextureFilter, TextureHandle,
    TextureId, TextureOptions, Ui, Vec2, emath::RectTransform, pos2,
};
use std::sync::Arc;

const MOST_ZOOM: f32 = 64.0;

/// The part of the image in view. Pictures that share one move together.
#[derive(Clone, Copy)]
pub struct Zoom {
    /// As a share of the image's size.
    centre: Vec2,
    factor: f32,
    /// The pixel under the pointer in any of them, at the last repaint and in this one.
    pub pointer: Option<Pos2>,
    found: Option<Pos2>,
}

impl Default for Zoom {
    fn default() -> Self {
        Self { centre: Vec2::splat(0.5), factor: 1.0, pointer: None, found: None }
    }
}

impl Zoom {
    /// To be called once in each repaint, after its pictures.
    pub fn settle(&mut self, window: &Context) {
        if std::mem::replace(&mut self.pointer, self.found.take()) != self.pointer {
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
    /// Takes `rect` for an image of `size`: scroll zooms, drag moves, and a double click resets.
    pub fn new(ui: &mut Ui, rect: Rect, id: usize, size: Vec2, zoom: &mut Zoom) -> Self {
        let response =
            ui.interact(rect, ui.scope_id().with(("canvas", id)), Sense::click_and_drag());
        let under =
            |zoom: &Zoom, at| RectTransform::from_to(rect, zoom.visible(size, rect.size())) * at;
        if let Some(pointer) = response.hover_pos() {
            let before = under(zoom, pointer - response.drag_delta());
            zoom.factor = (zoom.factor * wheel(ui)).clamp(1.0, MOST_ZOOM);
            zoom.centre += (before - under(zoom, pointer)) / size;
        }
        if response.double_clicked() {
            zoom.factor = 1.0;
        }
        let half = (0.5 * zoom.visible(size, rect.size()).size() / size).min(Vec2::splat(0.5));
        zoom.centre = zoom.centre.clamp(half, Vec2::splat(1.0) - half);
        let pixel = response.hover_pos().map(|pointer| under(zoom, pointer).round());
        let pixel = pixel.filter(|at| at.x >= 0.0 && at.y >= 0.0 && at.x < size.x && at.y < size.y);
        zoom.found = zoom.found.or(pixel);

        let painter = ui.painter_at(rect);
        painter.rect_filled(rect, 0.0, BACKDROP);
        let screen_from_image = RectTransform::from_to(zoom.visible(size, rect.size()), rect);
        Self { painter, screen_from_image, is_hovered: response.hovered() }
    }

    /// Draws a picture whose pixel (x, y) lies at the image's (x, y) times `step`.
    pub fn picture(&self, (texture, size): (TextureId, Vec2), step: f32, opacity: f32) {
        let covered = Rect::from_min_size(pos2(-0.5 * step, -0.5 * step), size * step);
        let (whole, tint) = (
            Rect::from_min_max(Pos2::ZERO, pos2(1.0, 1.0)),
            Color32::WHITE.gamma_multiply(opacity),
        );
        self.painter.image(texture, self.screen_from_image.transform_rect(covered), whole, tint);
    }

    pub fn at(&self, pixel: [f32; 2]) -> Pos2 {
        self.screen_from_image * Pos2::from(pixel)
    }

    /// Marks the pixel that the pointer is over in another picture.
    pub fn echo(&self, zoom: &Zoom) {
        if let Some(pixel) = zoom.pointer.filter(|_| !self.is_hovered) {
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

/// A picture on the graphics card, which is made again only when its key changes.
pub struct Texture<K>(Option<(K, TextureHandle)>);

impl<K> Default for Texture<K> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K: PartialEq> Texture<K> {
    pub fn get<I: Into<Arc<ColorImage>>>(
        &mut self,
        window: &Context,
        key: K,
        make: impl FnOnce() -> I,
    ) -> (TextureId, Vec2) {
        let options =
            TextureOptions { magnification: TextureFilter::Nearest, ..TextureOptions::LINEAR };
        let current = match self.0.take() {
            Some(known) if known.0 == key => known,
            Some((_, mut handle)) => {
                handle.set(make().into(), options);
                (key, handle)
            }
            None => (key, window.load_texture("picture", make().into(), options)),
        };
        let (_, handle) = self.0.insert(current);
        (handle.id(), handle.resolution_vec2())
    }
}
