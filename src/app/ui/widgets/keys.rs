//! Keyboard shortcuts.

use eframe::egui::{Key, Modifiers, Ui};

/// The rows of the Keys menu.
pub const KEYS: [(&str, &str); 9] = [
    ("Space", "play or pause"),
    ("Left, Right", "one frame; with Shift, ten"),
    ("Home, End", "the first frame, the last"),
    ("P, N", "the previous trouble, the next"),
    ("Down, Up", "slower, faster"),
    ("1 to 4", "the tabs"),
    ("S", "the settings"),
    ("Scroll, drag", "zoom and move a picture"),
    ("Double click", "reset a picture or a plot"),
];

/// Whether a key was pressed that no text field is waiting for.
pub fn pressed(ui: &Ui, modifiers: Modifiers, key: Key) -> bool {
    !ui.ctx().text_edit_focused() && ui.input_mut(|input| input.consume_key(modifiers, key))
}
