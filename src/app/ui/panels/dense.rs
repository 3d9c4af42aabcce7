//! The dense map in a 3D view: its mesh, how well that is covered, its grid, and moving things.

use crate::app::ui::model::dense::DenseScene;
use crate::app::ui::widgets::mesh::{self, WELL_COVERED_FRAMES};
use crate::app::ui::widgets::orbit::Eye;
use crate::app::ui::widgets::style;
use bundleflow::output::viewing::{OBJECT_COLOUR, object_label};
use bundleflow::pipeline::MovingObject;
use eframe::egui::{Align2, Color32, Painter, Rect, Ui, vec2};
use nalgebra::{Point3, Vector3};

#[derive(Clone, Copy, Default, PartialEq)]
enum Look {
    #[default]
    Colour,
    Coverage,
    Grid,
}

#[derive(Default)]
pub struct DenseView(Look);

impl DenseView {
    pub fn choices(&mut self, ui: &mut Ui) {
        for (look, name, help) in [
            (Look::Colour, "Mesh", "The surface, in its own colours"),
            (Look::Coverage, "Coverage", "What few frames have seen is orange"),
            (Look::Grid, "Grid", "The mesh with the occupancy grid on its floor"),
        ] {
            ui.selectable_value(&mut self.0, look, name).on_hover_text(help);
        }
    }

    pub fn paint(&self, painter: &Painter, rect: Rect, eye: &Eye, scene: &DenseScene) {
        let grid = (self.0 == Look::Grid).then_some(&scene.grid);
        let meshes = scene.patches.values().chain(grid).cloned().collect();
        let failure = mesh::paint(painter, rect, eye, meshes, self.0 == Look::Coverage);
        let legend = match (failure, self.0) {
            (Some(cause), _) => format!("The mesh cannot be drawn: {cause}"),
            (None, Look::Colour) => return,
            (None, Look::Coverage) => format!("Orange: seen by under {WELL_COVERED_FRAMES} frames"),
            (None, Look::Grid) if scene.grid.triangles.is_empty() => {
                "No floor has been seen yet".into()
            }
            (None, Look::Grid) => {
                "Pale: free. Orange: an obstacle 0.1 to 1.5 m above the floor".into()
            }
        };
        painter.text(
            rect.left_top() + vec2(6.0, 5.0),
            Align2::LEFT_TOP,
            legend,
            style::small(),
            style::TEXT,
        );
    }
}

/// Draws each thing's box, and a line to where it will be in a second.
pub fn paint_objects(painter: &Painter, eye: &Eye, objects: &[MovingObject]) {
    let colour = style::rgb(OBJECT_COLOUR);
    for object in objects {
        let (centre, size) = (Point3::from(object.centre_m), Vector3::from(object.size_m));
        let corner = |bits: usize| {
            centre + Vector3::from_fn(|axis, _| size[axis] * ((bits >> axis & 1) as f64 - 0.5))
        };
        let edges = (0..8).flat_map(|bits| {
            [1, 2, 4]
                .into_iter()
                .filter(move |bit| bits & bit == 0)
                .map(move |bit| [bits, bits | bit])
        });
        let lines = edges
            .map(|ends| ends.map(corner))
            .chain([[centre, centre + Vector3::from(object.velocity_m_per_s)]]);
        for line in lines.filter_map(|ends| eye.project_line(ends.map(|own| own.cast()))) {
            painter.line_segment(line, (1.6, colour));
        }
        let top = (0..8)
            .filter_map(|bits| eye.project(corner(bits).cast()))
            .min_by(|a, b| a.y.total_cmp(&b.y));
        if let Some(top) = top {
            let label =
                painter.layout_no_wrap(object_label(object), style::small(), Color32::BLACK);
            let place = Align2::CENTER_BOTTOM.anchor_size(top - vec2(0.0, 4.0), label.size());
            painter.rect_filled(place.expand(2.0), 2.0, colour);
            painter.galley(place.min, label, Color32::BLACK);
        }
    }
}
