//! `bench --keyframes` and `bench --long-run`: the cost of a large map, and of a long run.

use crate::app::flags::values::parse_render_size;
use crate::app::terminal::print;
use bundleflow::bench::{self, Cost};
use bundleflow::geometry::Size;
use bundleflow::pipeline::Settings;
use bundleflow::vision::Backend;
use clap::{ArgGroup, value_parser};

const HEADINGS: [&str; 9] = [
    "frames",
    "keyframes",
    "median ms",
    "p99 ms",
    "host MB",
    "device MB",
    "edges",
    "solve ms",
    "ATE cm",
];

const INPUTS: [&str; 4] = ["recording", "stereo_pair", "flow_pair", "scene_flow_pair"];

#[derive(clap::Args)]
#[command(
    next_help_heading = "Frame time and memory in large maps and long runs, in place of the timings"
)]
#[command(group = ArgGroup::new("growth").args(["keyframes", "long_run"]).conflicts_with_all(INPUTS))]
pub struct GrowthFlags {
    /// Measure in generated maps with these numbers of keyframes, such as 100,1000
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = value_parser!(u32).range(10..=50_000))]
    keyframes: Vec<u32>,
    /// Measure each tenth of a run of this many frames in one generated room
    #[arg(long, value_name = "FRAMES", value_parser = value_parser!(u32).range(100..=100_000_000))]
    long_run: Option<u32>,
    /// The size of the images for these two [default: 640x480]
    #[arg(long, value_name = "WxH", requires = "growth", value_parser = parse_render_size)]
    size: Option<Size>,
}

impl GrowthFlags {
    pub fn are_given(&self) -> bool {
        !self.keyframes.is_empty() || self.long_run.is_some()
    }

    /// A table's rows are printed as they come, since each may take minutes.
    pub fn run(&self, backend: &Backend, settings: &Settings, json: bool) -> anyhow::Result<()> {
        let size = self.size.unwrap_or(Size::new(640, 480));
        let mut costs = Vec::new();
        eprintln!("measuring on {backend:?}, with a generated scene at {size}");
        let mut printed = if json { Ok(()) } else { print(&line(HEADINGS.map(String::from))) };
        let mut add = |cost: Cost| {
            if !json && printed.is_ok() {
                printed = print(&row(&cost));
            }
            costs.push(cost);
        };
        for &keyframes in &self.keyframes {
            add(bench::in_large_map(keyframes as usize, size, backend, settings)?);
        }
        if let Some(frames) = self.long_run {
            let last = bench::in_long_run(frames as usize, size, backend, settings, &mut add)?;
            add(last);
        }
        let device = backend.device();
        let commit = env!("BUNDLEFLOW_COMMIT");
        let object = serde_json::json!({ "costs": costs, "device": device, "commit": commit });
        if json { print(&format!("{object:#}\n")) } else { printed }
    }
}

fn line(cells: [String; 9]) -> String {
    cells.map(|cell| format!("{cell:>11}")).concat() + "\n"
}

fn row(cost: &Cost) -> String {
    let number = |value: Option<f64>, places| value.map_or("-".into(), |v| format!("{v:.places$}"));
    line([
        cost.frames.to_string(),
        cost.keyframes.to_string(),
        number(Some(cost.frame_ms.median), 2),
        number(Some(cost.frame_ms.p99), 2),
        number(cost.host_mb, 0),
        number(cost.device_mb, 0),
        number(cost.edges.map(|count| count as f64), 0),
        number(cost.solve_ms, 0),
        number(cost.ate_cm, 2),
    ])
}
