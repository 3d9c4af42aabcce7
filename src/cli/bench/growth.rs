//! `bench --keyframes` and `bench --long-run`: the cost of a large map, and of a long run.

use bundleflow::bench::{self, Cost};
use bundleflow::pipeline::Settings;
use bundleflow::vision::Backend;

#[derive(clap::Args)]
#[group(id = "growth", multiple = false, conflicts_with = "recording")]
pub struct Flags {
    /// Instead, measure frame time and memory in generated maps of these sizes, such as 100,1000
    #[arg(long, value_name = "N,..", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(10..=50_000))]
    keyframes: Vec<u32>,
    /// Instead, measure them over each tenth of this many frames in one generated room
    #[arg(long, value_name = "FRAMES", value_parser = clap::value_parser!(u32).range(100..=100_000_000))]
    long_run: Option<u32>,
}

impl Flags {
    pub fn are_given(&self) -> bool {
        !self.keyframes.is_empty() || self.long_run.is_some()
    }

    pub fn run(&self, backend: &Backend, settings: &Settings, json: bool) -> anyhow::Result<()> {
        let mut costs = Vec::new();
        for &keyframes in &self.keyframes {
            eprintln!("growing a map of {keyframes} keyframes on {backend:?}");
            costs.push(bench::in_large_map(keyframes as usize, backend, settings)?);
        }
        if let Some(frames) = self.long_run {
            eprintln!("tracking {frames} frames in one room on {backend:?}");
            costs.extend(bench::in_long_run(frames as usize, backend, settings)?);
        }
        let (device, commit) = (backend.device(), env!("BUNDLEFLOW_COMMIT"));
        let object = serde_json::json!({ "costs": costs, "device": device, "commit": commit });
        crate::cli::print(&if json { format!("{object:#}\n") } else { table(&costs) })
    }
}

fn table(costs: &[Cost]) -> String {
    let line = |cells: [String; 9]| cells.map(|cell| format!("{cell:>11}")).concat() + "\n";
    let number = |value: Option<f64>, places| value.map_or("-".into(), |v| format!("{v:.places$}"));
    let row = |cost: &Cost| {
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
    };
    let head = [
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
    line(head.map(String::from)) + &costs.iter().map(row).collect::<String>()
}
