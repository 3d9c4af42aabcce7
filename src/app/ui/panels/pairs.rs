//! The pair inspector: what each filter measured, the matches, and dense verify's per-pixel result.

use super::action::Action;
use super::data::PanelData;
use crate::app::ui::model::loader::{FrameId, MaybeImages, to_egui};
use crate::app::ui::widgets::canvas::{Canvas, Zoom};
use crate::app::ui::widgets::legend::LegendLayout;
use crate::app::ui::widgets::texture::Texture;
use crate::app::ui::widgets::{layout, style};
use bundleflow::output::viewing::{Palette, fate_style};
use bundleflow::pipeline::inspect::{Comparison, Fate, Field, Matching, Quantity};
use bundleflow::vision::{Check, Filter};
use eframe::egui::{Checkbox, Color32, Grid, Rect, RichText, ScrollArea, Ui, Vec2, vec2};

const FATES: [Fate; 4] = [Fate::Outlier, Fate::Rejected, Fate::Moving, Fate::Kept];
/// More lines than this hide the pictures. Every match still has its two dots.
const MAX_LINES: usize = 60;

const COLUMNS: [(Filter, &str, &str); 7] = [
    (
        Filter::Matches,
        "Sorted",
        "The unmasked matches with the nearest descriptors, up to the budget",
    ),
    (Filter::Rigid, "Rigid", "RANSAC inliers: the matches that fit one rigid motion"),
    (
        Filter::Conditioning,
        "Conditioning",
        "The ratio of the inliers' two largest principal variances; collinear points fail",
    ),
    (Filter::Area, "Area, m²", "The area that the inliers span"),
    (Filter::Overlap, "Overlap", "Dense verify: the share of still pixels that agree"),
    (
        Filter::Conflict,
        "Conflict",
        "Dense verify: the share that lies where the other frame saw empty space",
    ),
    (
        Filter::Correlation,
        "Correlation",
        "Dense verify: the correlation of the agreeing pixels' intensities",
    ),
];

#[derive(Default)]
pub struct PairInspector {
    /// The frame that the user chose.
    pub target: Option<FrameId>,
    /// The most pairs that the table has had.
    rows: usize,
    hidden: [bool; 4],
    zooms: [Zoom; 2],
    colour_textures: [Texture<String>; 2],
    agreement_textures: [Texture<[String; 2]>; 2],
}

impl PairInspector {
    pub fn ui(&mut self, ui: &mut Ui, data: &PanelData) -> Option<Action> {
        let whole = ui.max_rect();
        let Some(matching) = data.fetched.record.matching.as_deref() else {
            layout::placeholder(ui, whole, data.why_missing());
            return None;
        };
        if matching.pairs.is_empty() {
            layout::placeholder(ui, whole, "The first frame has nothing to be compared with.");
            return None;
        }
        let selected = data.fetched.pair.as_ref();
        // The table never shrinks, so that the pictures stay put from frame to frame.
        self.rows = self.rows.max(matching.pairs.len());
        let height = (22.0 * self.rows as f32 + 42.0).min(0.45 * whole.height());
        let (above, below) = whole.split_top_bottom_at_y(whole.top() + height);
        let action = layout::within(ui, above, 0, |ui| {
            let table = |ui: &mut Ui| self.table(ui, matching, selected.map(|pair| pair.0));
            ScrollArea::both().auto_shrink(false).show(ui, table).inner
        });
        if let Some((index, other)) = selected {
            layout::within(ui, below, 1, |ui| self.pictures(ui, data, matching, *index, other));
        }
        action
    }

    fn table(
        &mut self,
        ui: &mut Ui,
        matching: &Matching,
        selected: Option<usize>,
    ) -> Option<Action> {
        let mut action = None;
        let width = ((ui.available_width() - 760.0) / 8.0).clamp(30.0, 125.0);
        Grid::new("pairs").striped(true).min_col_width(width).spacing([10.0, 2.0]).show(ui, |ui| {
            ui.strong("Compared with");
            ui.strong("Raw").on_hover_text("Mutual matches that passed the ratio test");
            ui.strong("Unmasked")
                .on_hover_text("Matches whose keypoints were not masked as moving");
            for (filter, name, help) in COLUMNS {
                let mut checks = matching.pairs.iter().flat_map(|pair| &pair.checks);
                let limit = checks.find(|check| check.filter == filter).map(|check| {
                    format!("\n{} {}", if filter.is_ceiling() { "≤" } else { "≥" }, check.limit)
                });
                ui.strong(format!("{name}{}", limit.unwrap_or_default()))
                    .on_hover_text(format!("{help}. Its limit is {}.", filter.setting()));
            }
            ui.strong("Still").on_hover_text(
                "Inliers that neither scene flow nor the free-space test found to be moving",
            );
            ui.strong("Verdict");
            ui.end_row();
            for (index, pair) in matching.pairs.iter().enumerate() {
                let report = pair.report;
                let key = if pair.is_keyframe && !report.is_loaded { "key" } else { "" };
                let by_flow = if report.by_flow { ", by flow" } else { "" };
                let name = format!("{key}{}{by_flow}", FrameId::target_of(pair).label());
                if ui.selectable_label(selected == Some(index), name).clicked() {
                    self.target = Some(FrameId::target_of(pair));
                }
                ui.label(report.raw.to_string());
                ui.label(report.unmasked.to_string());
                for (filter, ..) in COLUMNS {
                    ui.label(cell(pair.checks.iter().find(|check| check.filter == filter)));
                }
                ui.label(if report.rejection.is_none() {
                    report.still.to_string()
                } else {
                    "–".into()
                });
                action = verdict(ui, pair).or(action.take());
                ui.end_row();
            }
        });
        action
    }

    fn pictures(
        &mut self,
        ui: &mut Ui,
        data: &PanelData,
        matching: &Matching,
        index: usize,
        other: &MaybeImages,
    ) {
        let pair = &matching.pairs[index];
        let size = data.image_size();
        let names = [FrameId::Position(data.fetched.position), FrameId::target_of(pair)]
            .map(FrameId::label);
        ui.separator();
        ui.horizontal(|ui| {
            ui.strong(format!(
                "Frame {} against {}",
                data.fetched.position,
                pair.report.target_name()
            ));
            for (fate, hidden) in FATES.into_iter().zip(&mut self.hidden).rev() {
                let (name, colour) = fate_style(fate);
                let count = pair.matches.iter().filter(|line| line.fate == fate).count();
                let mut is_shown = !*hidden;
                let name = RichText::new(format!("{count} {name}")).color(style::rgb(colour));
                ui.add(Checkbox::new(&mut is_shown, name));
                *hidden = !is_shown;
            }
            if let Some(residual_px) = pair.residual_px {
                ui.weak(format!("inlier residual {residual_px:.2} px"));
            }
        });

        // The two images get the full height, and the two dense-verify maps half of it each.
        let room = ui.available_rect_before_wrap();
        let width = (room.height() * size.x / size.y).min((room.width() - 16.0) / 2.5).max(1.0);
        let rect = |side: usize| {
            let corner = room.min + vec2(side as f32 * (width + 8.0), 0.0);
            Rect::from_min_size(corner, vec2(width, room.height()))
        };
        let both_images = [&data.fetched.images, other];
        let canvases = [0, 1].map(|side| {
            let canvas = Canvas::new(ui, rect(side), side, size, &mut self.zooms[side]);
            match both_images[side] {
                Ok(images) => {
                    let make = || images.undistorted.clone();
                    canvas.picture(
                        self.colour_textures[side].get(ui.ctx(), names[side].clone(), make),
                        1.0,
                        1.0,
                    );
                }
                Err(why) => layout::placeholder(ui, rect(side), why),
            }
            canvas
        });
        self.matches(ui, &canvases, matching, pair);
        for side in [0, 1] {
            canvases[side].mirror_pointer(&self.zooms[side]);
            layout::readout(ui, rect(side), &names[side]);
        }

        let rest = Rect::from_min_max(rect(2).min, room.max);
        match data.fetched.record.pictures.as_ref().map(|pictures| &pictures.agreement[index]) {
            Some(Some(maps)) => self.agreement(ui, rest, size, maps, &names),
            Some(None) => {
                layout::placeholder(ui, rest, "Too few matches fit for dense verify to run.")
            }
            None => layout::placeholder(ui, rest, data.why_missing()),
        }
        self.zooms.iter_mut().for_each(|zoom| zoom.end_repaint(ui.ctx()));
    }

    fn matches(&self, ui: &Ui, canvases: &[Canvas; 2], matching: &Matching, pair: &Comparison) {
        let rects = canvases.each_ref().map(|canvas| *canvas.screen_from_image.to());
        let painter = ui.painter_at(rects[0].union(rects[1]));
        let pointer = ui.ctx().pointer_hover_pos();
        let mut nearest = None;
        for (fate, _) in FATES.into_iter().zip(self.hidden).filter(|(_, hidden)| !hidden).rev() {
            let colour = style::rgb(fate_style(fate).1);
            let ends = pair.matches.iter().filter(|line| line.fate == fate).map(|line| {
                let own = matching.keypoints[usize::from(line.keypoint)].pixel;
                [canvases[0].at(own), canvases[1].at(line.target_pixel)]
            });
            let is_in_view =
                |ends: &[_; 2]| rects[0].contains(ends[0]) && rects[1].contains(ends[1]);
            let lines: Vec<_> = ends.clone().filter(is_in_view).collect();
            for &line in lines.iter().step_by(lines.len().div_ceil(MAX_LINES).max(1)) {
                painter.line_segment(line, (1.0, colour.gamma_multiply(0.8)));
            }
            for ends in ends {
                for (canvas, end) in canvases.iter().zip(ends) {
                    canvas.painter.circle(end, 2.2, colour, (0.7, Color32::BLACK));
                    let apart = pointer.map_or(f32::INFINITY, |pointer| pointer.distance(end));
                    if canvas.is_hovered && apart < nearest.map_or(12.0, |(apart, _)| apart) {
                        nearest = Some((apart, ends));
                    }
                }
            }
        }
        if let Some((_, ends)) = nearest {
            painter.line_segment(ends, (2.0, Color32::WHITE));
        }
    }

    fn agreement(
        &mut self,
        ui: &mut Ui,
        rect: Rect,
        size: Vec2,
        maps: &[Field; 2],
        names: &[String; 2],
    ) {
        let palette = Palette::default();
        let legend = palette.legend(Quantity::Agreement);
        let legend_layout = LegendLayout::new(ui.painter(), &legend, rect.width());
        let (above, below) = rect.split_top_bottom_at_y(rect.bottom() - legend_layout.size.y - 2.0);
        for (side, cell) in layout::cells(above, 1, 2).enumerate() {
            let map = &maps[side];
            let zoom = &mut self.zooms[side];
            let canvas = Canvas::new(ui, cell, 2 + side, size, zoom);
            let picture = self.agreement_textures[side]
                .get(ui.ctx(), names.clone(), || to_egui(&palette.paint(map)));
            canvas.picture(picture, map.step() as f32, 1.0);
            canvas.mirror_pointer(zoom);
            let value = zoom.pointer.and_then(|at| map.under([at.x, at.y]));
            let title = format!("dense verify of {}", names[side]);
            layout::readout(
                ui,
                cell,
                &value.map_or(title, |value| Palette::describe(map.quantity(), value)),
            );
        }
        legend_layout.paint(ui.painter(), below.min + vec2(0.0, 2.0));
    }
}

/// A measured value, beside its limit if it fails.
fn cell(check: Option<&Check>) -> RichText {
    let Some(check) = check else { return RichText::new("–").weak() };
    let decimals = check.filter.measure().1;
    let value = if check.value < 1e5 {
        format!("{:.decimals$}", check.value)
    } else {
        format!("{:.0e}", check.value)
    };
    if check.passes() {
        return RichText::new(value);
    }
    let side = if check.filter.is_ceiling() { ">" } else { "<" };
    RichText::new(format!("{value} {side} {}", check.limit)).color(style::BAD).strong()
}

fn verdict(ui: &mut Ui, pair: &Comparison) -> Option<Action> {
    let Some(rejection) = pair.report.rejection else {
        match pair.is_refined {
            true => ui.colored_label(style::OPTIMISED, "passed"),
            false => ui
                .colored_label(style::LIVE, "passed, but unused")
                .on_hover_text("Too few of its inliers are still, or the other frame has no pose."),
        };
        return None;
    };
    let setting = rejection.filter.setting();
    let fallback = if pair.is_refined { "; aligned densely" } else { "" };
    let link =
        ui.link(RichText::new(format!("fails {setting}{fallback}")).color(style::BAD).underline());
    let help = format!("{rejection}. Click to edit the setting.");
    link.on_hover_text(help).clicked().then_some(Action::Edit(setting))
}
