//! A cached texture.

use eframe::egui::{
    ColorImage, Context, TextureFilter, TextureHandle, TextureId, TextureOptions, Vec2,
};
use std::sync::Arc;

/// An image on the graphics card, which is rebuilt only when its key changes.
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
