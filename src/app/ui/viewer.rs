//! The window of `view`: a finished run's surface and path.

use super::model::dense::DenseScene;
use super::panels::dense::DenseView;
use super::panels::export::ExportMenu;
use super::widgets::orbit::Orbit;
use super::widgets::style;
use bundleflow::geometry::Pose;
use bundleflow::output::viewing::{FloorPlan, upright};
use bundleflow::vision::Volume;
use eframe::egui::{CentralPanel, Panel, Sense, Ui};
use nalgebra::{Point3, Vector3};
use std::path::PathBuf;

/// The most points of the path that are drawn.
const MAX_POINTS: usize = 4000;

pub struct Viewer {
    run: PathBuf,
    scene: DenseScene,
    path: Vec<Point3<f32>>,
    orbit: Orbit,
    /// Whether the view still follows the window's size.
    is_fitted: bool,
    shows_path: bool,
    dense: DenseView,
    export: ExportMenu,
}

impl Viewer {
    /// `poses` are the camera's, in order.
    pub fn new(run: PathBuf, volume: Volume, poses: &[Pose]) -> Self {
        let down = volume.level_from_world().rotation.inverse() * -Vector3::z();
        let upright = upright(&poses.first().copied().unwrap_or_default(), Some(down)).cast();
        let mut scene = DenseScene::default();
        scene.update(volume, &mut FloorPlan::default());
        let thinned = poses.iter().step_by(poses.len().div_ceil(MAX_POINTS).max(1));
        Self {
            run,
            scene,
            path: thinned.map(|own| own.translation.vector.cast::<f32>().into()).collect(),
            orbit: Orbit { upright, pitch_rad: -0.8, ..Orbit::default() },
            is_fitted: true,
            shows_path: true,
            dense: DenseView::default(),
            export: ExportMenu::default(),
        }
    }

    pub fn ui(&mut self, ui: &mut Ui) {
        Panel::top("choices").show(ui, |ui| {
            ui.horizontal(|ui| {
                self.dense.choices(ui);
                ui.separator();
                ui.toggle_value(&mut self.shows_path, "Path");
                self.is_fitted |= ui.button("Fit").clicked();
                if ui.button("Top").on_hover_text("Look straight down").clicked() {
                    (self.orbit.yaw_rad, self.orbit.pitch_rad) =
                        (0.0, -std::f32::consts::FRAC_PI_2);
                }
                ui.separator();
                ui.weak(self.run.display().to_string());
                self.export.ui(ui, Some(&self.run));
            });
        });
        CentralPanel::default_margins().show(ui, |ui| self.view(ui));
    }

    fn view(&mut self, ui: &mut Ui) {
        let rect = ui.available_rect_before_wrap();
        let response = ui.allocate_rect(rect, Sense::click_and_drag());
        self.is_fitted &= !self.orbit.handle_input(ui, &response);
        if self.is_fitted {
            self.orbit.fit(&self.path, &self.scene.outline(), rect.size());
        }
        let (eye, painter) = (self.orbit.eye(rect), ui.painter_at(rect));
        painter.rect_filled(rect, 0.0, style::BACKDROP);
        self.dense.paint(&painter, rect, &eye, &self.scene);
        let steps = self.path.windows(2).filter(|_| self.shows_path);
        for line in steps.filter_map(|ends| eye.project_line([ends[0], ends[1]])) {
            painter.line_segment(line, (1.8, style::OPTIMISED));
        }
        self.orbit.draw_axes_and_scale(&painter, rect);
    }
}
