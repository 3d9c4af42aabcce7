//! A file for each panel. A panel reads [`data::PanelData`], and may return an [`action::Action`].

pub mod action;
pub mod data;

pub mod bars;
pub mod camera;
pub mod dense;
pub mod export;
pub mod images;
pub mod map;
pub mod open;
pub mod pairs;
pub mod plots;
pub mod settings;
pub mod timeline;
