//! The version, the examples and the shell completions of the command line.

use crate::app::terminal::print;
use clap_complete::Shell;

/// Each example's command line, and what it does. A test parses every one.
const EXAMPLES: &[(&str, &str)] = &[
    ("demo", "watch the generated room being tracked"),
    ("demo --headless --out run", "the same without a window"),
    ("replay walk.bag --out run", "track a recording"),
    ("replay images --intrinsics 525,525,319.5,239.5 --depth-scale 1000", "with its camera"),
    ("replay later.bag --map run --localize-only", "track in an earlier run's map"),
    ("live --out run --record walk.mcap", "track a camera, and keep its streams"),
    ("record walk.mcap", "record until Ctrl-C"),
    ("export run", "write run/cloud.ply and run/mesh.ply"),
    ("export run --mesh fine.ply --voxel 0.005 --from walk.bag", "fuse every frame"),
    ("export run --kitti poses.txt --euroc poses.csv", "convert the trajectory"),
    ("merge monday tuesday -o both.bfmap", "join the maps of two runs"),
    ("eval run recording --plot error.svg", "score a run against its recording's reference"),
    ("info walk.bag", "list its streams, gaps and calibration"),
    ("convert walk.bag walk", "write a TUM folder"),
    ("synth room --scene room --size 320x240", "write a generated recording"),
    ("stereo left.png right.png -o disparity.pfm --fill", "a disparity without holes"),
    ("flow a.png b.png -o flow.flo --picture flow.png", "the flow, and its picture"),
    (
        "scene-flow c0.png d0.png c1.png d1.png -o flow --intrinsics 525,525,319.5,239.5 --depth-scale 5000",
        "write the 3D motion into flow/",
    ),
    ("bench recording --backend cuda --json", "time each part on the GPU"),
    ("config > my.toml", "begin a file for --config"),
    ("completions bash > ~/.local/share/bash-completion/completions/bundleflow", "for bash"),
    ("completions zsh > ~/.zfunc/_bundleflow", "for zsh, with ~/.zfunc in its fpath"),
    ("completions fish > ~/.config/fish/completions/bundleflow.fish", "for fish"),
];

/// The examples that the top-level help shows.
const FIRST_STEPS: [&str; 4] =
    ["demo", "replay walk.bag --out run", "live --out run --record walk.mcap", "export run"];

fn examples(is_wanted: impl Fn(&str) -> bool) -> Option<String> {
    let wanted = EXAMPLES.iter().filter(|(line, _)| is_wanted(line));
    let lines: String =
        wanted.map(|(line, does)| format!("\n  # {does}\n  bundleflow {line}")).collect();
    (!lines.is_empty()).then(|| format!("Examples:{lines}"))
}

fn version() -> String {
    let features = [
        ("gui", cfg!(feature = "gui")),
        ("rerun", cfg!(feature = "rerun")),
        ("cuda", cfg!(feature = "cuda")),
        ("realsense", cfg!(feature = "realsense")),
    ];
    let built: Vec<_> =
        features.iter().filter(|(_, is_on)| *is_on).map(|(name, _)| *name).collect();
    let built = if built.is_empty() { "none".into() } else { built.join(", ") };
    let version = env!("CARGO_PKG_VERSION");
    let commit = env!("BUNDLEFLOW_COMMIT");
    format!("{version} (commit {commit}; features: {built})")
}

/// Adds the version and the examples to `command`.
pub fn with_examples(command: clap::Command) -> clap::Command {
    let first_steps = examples(|line| FIRST_STEPS.contains(&line)).unwrap_or_default();
    let no_command = "Without a command, a window offers the demo, a camera or a recording.";
    let command = command.version(version()).after_help(format!("{no_command}\n\n{first_steps}"));
    command.mut_subcommands(|command| {
        match examples(|line| line.split(' ').next() == Some(command.get_name())) {
            Some(examples) => command.after_help(examples),
            None => command,
        }
    })
}

pub fn completions(shell: Shell, mut command: clap::Command) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "bundleflow", &mut script);
    print(&String::from_utf8_lossy(&script))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_is_a_valid_command_line() {
        for (line, _) in EXAMPLES {
            let words = line.split(' ').take_while(|&word| word != ">");
            let parsed = crate::app::commands::command()
                .try_get_matches_from(["bundleflow"].into_iter().chain(words));
            assert!(parsed.is_ok(), "{line}: {parsed:?}");
        }
        assert!(FIRST_STEPS.iter().all(|step| EXAMPLES.iter().any(|(line, _)| line == step)));
    }
}
