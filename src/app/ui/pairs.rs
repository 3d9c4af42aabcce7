//! The pair inspector: what each filter measured, the matches by fate, and dense verify's map.

use super::app::{Action, Scene};
use super::canvas::{Canvas, Texture, Zoom};
use super::images::readout;
use super::loader::{Photo, Target, target_of, to_egui};
use super::look::{self, Key};
use bundleflow::output::viewing::{Palette, fate_style};
use bundleflow::pipeline::inspect::{Comparison, Fate, Field, Matching, Quantity};
use bundleflow::vision::{Check, Filter};
use eframe::egui::{Checkbox, Color32, Grid, Rect, RichText, ScrollArea, Ui, Vec2, vec2};

const FATES: [Fate; 4] = [Fate::Outlier, Fate::Rejected, Fate::Moving, Fate::Kept];
/// More lines than this hide the pictures. Every match still has its two dots.
const MOST_LINES: usize = 60;

const COLUMNS: [(Filter, &str, &str); 7] = [
    (Filter::Matches, "Sorted", "Unmasked matches, nearest first, within the budget"),
    (Filter::Rigid, "Rigid", "Those that fit one rigid motion"),
    (
        Filter::Conditioning,
        "Conditioning",
        "Their largest spread over their middle one: a line fails",
    ),
    (Filter::Area, "Area, m²", "The surface that they span"),
    (Filter::Overlap, "Overlap", "Dense verify: the share of still pixels that agree"),
    (
        Filter::Conflict,
        "Conflict",
        "Dense verify: the share that lies where the other frame saw empty space",
    ),
    (Filter::Correlation, "Correlation", "Dense verify: how alike the agreeing pixels look"),
];

#[derive(Default)]
pub struct PairInspector {
    /// The frame that the user chose.
    pub target: Option<Target>,
    /// The most pairs that the table has had.
    rows: usize,
    hidden: [bool; 4],
    zooms: [Zoom; 2],
    photos: [Texture<String>; 2],
    maps: [Texture<[String; 2]>; 2],
}

impl PairInspector {
    pub fn ui(&mut self, ui: &mut Ui, scene: &Scene) -> Option<Action> {
        let whole = ui.max_rect();
        let Some(matching) = scene.shot.record.matching.as_deref() else {
            look::placeholder(ui, whole, scene.why_missing());
            return None;
        };
        if matching.pairs.is_empty() {
            look::placeholder(ui, whole, "The first frame has nothing to be compared with.");
            return None;
        }
        let selected = scene.shot.pair.as_ref();
        // It never shrinks, so that the pictures stay put from frame to frame.
        self.rows = self.rows.max(matching.pairs.len());
        let height = (22.0 * self.rows as f32 + 42.0).min(0.45 * whole.height());
        let (above, below) = whole.split_top_bottom_at_y(whole.top() + height);
        let action = look::within(ui, above, 0, |ui| {
            let table = |ui: &mut Ui| self.table(ui, matching, selected.map(|pair| pair.0));
            ScrollArea::both().auto_shrink(false).show(ui, table).inner
        });
        if let Some((index, photo)) = selected {
            look::within(ui, below, 1, |ui| self.pictures(ui, scene, matching, *index, photo));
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
                .on_hover_text("Those on keypoints that were not masked as moving");
            for (filter, name, help) in COLUMNS {
                let mut checks = matching.pairs.iter().flat_map(|pair| &pair.checks);
                let limit = checks.find(|check| check.filter == filter).map(|check| {
                    format!("\n{} {}", if filter.is_ceiling() { "≤" } else { "≥" }, check.limit)
                });
                ui.strong(format!("{name}{}", limit.unwrap_or_default()))
                    .on_hover_text(format!("{help}. Its limit is {}.", filter.setting()));
            }
            ui.strong("Still")
                .on_hover_text("Inliers that scene flow and free space left standing");
            ui.strong("Verdict");
            ui.end_row();
            for (index, pair) in matching.pairs.iter().enumerate() {
                let report = pair.report;
                let key = if pair.is_keyframe && !report.is_loaded { "key" } else { "" };
                let by_flow = if report.by_flow { ", by flow" } else { "" };
                let name = format!("{key}{}{by_flow}", name(target_of(pair)));
                if ui.selectable_label(selected == Some(index), name).clicked() {
                    self.target = Some(target_of(pair));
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
        scene: &Scene,
        matching: &Matching,
        index: usize,
        other: &Photo,
    ) {
        let (pair, size) = (&matching.pairs[index], scene.size());
        let names = [(scene.shot.position, false), target_of(pair)].map(name);
        ui.separator();
        ui.horizontal(|ui| {
            ui.strong(format!(
                "Frame {} against {}",
                scene.shot.position,
                pair.report.target_name()
            ));
            for (fate, hidden) in FATES.into_iter().zip(&mut self.hidden).rev() {
                let (name, colour) = fate_style(fate);
                let count = pair.matches.iter().filter(|line| line.fate == fate).count();
                let mut is_shown = !*hidden;
                let name = RichText::new(format!("{count} {name}")).color(look::rgb(colour));
                ui.add(Checkbox::new(&mut is_shown, name));
                *hidden = !is_shown;
            }
            if let Some(residual_px) = pair.residual_px {
                ui.weak(format!("inliers miss by {residual_px:.2} px"));
            }
        });

        // Two pictures at full height, and two maps above each other at half of it.
        let room = ui.available_rect_before_wrap();
        let width = (room.height() * size.x / size.y).min((room.width() - 16.0) / 2.5).max(1.0);
        let rect = |side: usize| {
            let corner = room.min + vec2(side as f32 * (width + 8.0), 0.0);
            Rect::from_min_size(corner, vec2(width, room.height()))
        };
        let photos = [&scene.shot.photo, other];
        let canvases = [0, 1].map(|side| {
            let canvas = Canvas::new(ui, rect(side), side, size, &mut self.zooms[side]);
            match photos[side] {
                Ok(images) => {
                    let make = || images.undistorted.clone();
                    canvas.picture(
                        self.photos[side].get(ui.ctx(), names[side].clone(), make),
                        1.0,
                        1.0,
                    );
                }
                Err(why) => look::placeholder(ui, rect(side), why),
            }
            canvas
        });
        self.matches(ui, &canvases, matching, pair);
        for side in [0, 1] {
            canvases[side].echo(&self.zooms[side]);
            readout(ui, rect(side), &names[side]);
        }

        let rest = Rect::from_min_max(rect(2).min, room.max);
        match scene.shot.record.pictures.as_ref().map(|pictures| &pictures.agreement[index]) {
            Some(Some(maps)) => self.agreement(ui, rest, size, maps, &names),
            Some(None) => {
                look::placeholder(ui, rest, "Too few matches fit for dense verify to run.")
            }
            None => look::placeholder(ui, rest, scene.why_missing()),
        }
        self.zooms.iter_mut().for_each(|zoom| zoom.settle(ui.ctx()));
    }

    fn matches(&self, ui: &Ui, canvases: &[Canvas; 2], matching: &Matching, pair: &Comparison) {
        let rects = canvases.each_ref().map(|canvas| *canvas.screen_from_image.to());
        let (painter, pointer) =
            (ui.painter_at(rects[0].union(rects[1])), ui.ctx().pointer_hover_pos());
        let mut nearest = None;
        for (fate, _) in FATES.into_iter().zip(self.hidden).filter(|(_, hidden)| !hidden).rev() {
            let colour = look::rgb(fate_style(fate).1);
            let ends = pair.matches.iter().filter(|line| line.fate == fate).map(|line| {
                let own = matching.keypoints[usize::from(line.keypoint)].pixel;
                [canvases[0].at(own), canvases[1].at(line.target_pixel)]
            });
            let is_in_view =
                |ends: &[_; 2]| rects[0].contains(ends[0]) && rects[1].contains(ends[1]);
            let lines: Vec<_> = ends.clone().filter(is_in_view).collect();
            for &line in lines.iter().step_by(lines.len().div_ceil(MOST_LINES).max(1)) {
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
        let (palette, legend) =
            (Palette::default(), Palette::default().legend(Quantity::Agreement));
        let key = Key::new(ui.painter(), &legend, rect.width());
        let (above, below) = rect.split_top_bottom_at_y(rect.bottom() - key.size.y - 2.0);
        for (side, cell) in look::cells(above, 1, 2).enumerate() {
            let (map, zoom) = (&maps[side], &mut self.zooms[side]);
            let canvas = Canvas::new(ui, cell, 2 + side, size, zoom);
            let picture =
                self.maps[side].get(ui.ctx(), names.clone(), || to_egui(&palette.paint(map)));
            canvas.picture(picture, map.step() as f32, 1.0);
            canvas.echo(zoom);
            let value = zoom.pointer.and_then(|at| map.under([at.x, at.y]));
            let title = format!("dense verify of {}", names[side]);
            readout(
                ui,
                cell,
                &value.map_or(title, |value| Palette::describe(map.quantity(), value)),
            );
        }
        key.paint(ui.painter(), below.min + vec2(0.0, 2.0));
    }
}

fn name((number, is_loaded): Target) -> String {
    format!("{} {number}", if is_loaded { "map keyframe" } else { "frame" })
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
    RichText::new(format!("{value} {side} {}", check.limit)).color(look::BAD).strong()
}

fn verdict(ui: &mut Ui, pair: &Comparison) -> Option<Action> {
    let Some(rejection) = pair.report.rejection else {
        match pair.is_refined {
            true => ui.colored_label(look::OPTIMISED, "passed"),
            false => ui
                .colored_label(look::LIVE, "passed, but unused")
                .on_hover_text("Too few of its inliers are still, or the other frame has no pose."),
        };
        return None;
    };
    let setting = rejection.filter.setting();
    let rescue = if pair.is_refined { "; pixels used" } else { "" };
    let link =
        ui.link(RichText::new(format!("fails {setting}{rescue}")).color(look::BAD).underline());
    let help = format!("{rejection}. Click to edit the setting.");
    link.on_hover_text(help).clicked().then_some(Action::Edit(setting))
}
