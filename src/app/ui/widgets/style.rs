//! The window's colours and fonts.

use bundleflow::output::viewing::{map_colours, state_colour};
use eframe::egui::{Color32, Context, FontId, RichText, TextStyle, Theme, vec2};

pub const BACKDROP: Color32 = Color32::from_gray(14);
pub const TEXT: Color32 = Color32::from_gray(215);
pub const LIVE: Color32 = rgb(map_colours::LIVE);
pub const OPTIMISED: Color32 = rgb(map_colours::OPTIMISED);
pub const REFERENCE: Color32 = rgb(map_colours::REFERENCE);
pub const EARLIER: Color32 = Color32::from_rgb(220, 121, 200);
pub const KEYFRAME: Color32 = rgb(map_colours::KEYFRAME);
pub const LOOP: Color32 = rgb(map_colours::LOOP);
pub const NOTE: Color32 = Color32::from_rgb(240, 228, 66);
pub const BAD: Color32 = Color32::from_rgb(255, 110, 85);

pub fn install(window: &Context) {
    window.set_theme(Theme::Dark);
    window.all_styles_mut(|style| {
        style.text_styles.insert(TextStyle::Small, small());
        style.visuals.widgets.noninteractive.fg_stroke.color = TEXT;
        style.visuals.widgets.inactive.fg_stroke.color = TEXT;
        style.visuals.weak_text_color = Some(Color32::from_gray(155));
        style.spacing.button_padding = vec2(7.0, 2.0);
        style.interaction.selectable_labels = false;
    });
}

pub fn small() -> FontId {
    FontId::proportional(11.5)
}

pub const fn rgb([red, green, blue]: [u8; 3]) -> Color32 {
    Color32::from_rgb(red, green, blue)
}

pub fn state(state: &str) -> RichText {
    RichText::new(state).color(rgb(state_colour(state))).strong()
}
