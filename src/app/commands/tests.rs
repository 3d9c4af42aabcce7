//! The window, operated as a user would, on the command line's own runs.

#[path = "../../../tests/integration/common/scripted.rs"]
#[allow(dead_code, reason = "the camera's own tests use the rest")]
mod scripted;

use super::{Cli, Command};
use crate::app::job::{Input, RunRequest, Runner, StoppedBeforeStart};
use crate::app::launch::{Launcher, RunFlags, RunSetup, track_opened_camera};
use crate::app::ui::App;
use bundleflow::geometry::Size;
use bundleflow::output::TumWriter;
use bundleflow::pipeline::{Control, Pace};
use bundleflow::synth::Scene;
use clap::Parser;
use eframe::egui::accesskit::Role;
use eframe::egui::{Key, Modifiers, pos2};
use egui_kittest::Harness;
use egui_kittest::kittest::Queryable;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A panel takes this many repaints to find its size.
const LAYOUT_STEPS: usize = 4;
const SAMPLE: &str = "recordings/sample";
/// This only ends a test that hangs.
const HANG_TIMEOUT: Duration = Duration::from_secs(180);
/// Slow enough that playing moves on by no frame during a test.
const CRAWL: Pace = Pace::Times(1e-5);

fn launcher(recording: &Path, out: &Path, flags: &str) -> (Arc<Launcher>, Input) {
    let [recording, out] = [recording, out].map(|path| path.to_str().unwrap());
    let words = ["bundleflow", "replay", recording, "--backend", "cpu", "--out", out];
    let parsed = Cli::try_parse_from(words.into_iter().chain(flags.split_whitespace())).unwrap();
    let Some(Command::Replay(args)) = parsed.command else { unreachable!() };
    let (input, flags) = args.into_parts();
    (Arc::new(Launcher::new(Some(input.clone()), flags).unwrap()), input)
}

struct Window {
    harness: Harness<'static, Option<App>>,
    out: PathBuf,
    _folder: tempfile::TempDir,
}

impl Window {
    fn replay(recording: impl AsRef<Path>, flags: &str, speed: Pace) -> Self {
        Self::new(|out| {
            let (launcher, input) = launcher(recording.as_ref(), out, flags);
            (launcher.runner(), Some(input), speed)
        })
    }

    fn new(launch: impl FnOnce(&Path) -> (Runner, Option<Input>, Pace)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let out = folder.path().join("run");
        let (runner, input, speed) = launch(&out);
        let show = move |ui: &mut eframe::egui::Ui, app: &mut Option<App>| {
            let new = || App::new(ui.ctx(), runner.clone(), input.clone(), speed);
            app.get_or_insert_with(new).ui(ui);
        };
        let harness = Harness::builder().with_size([1280.0, 720.0]).with_accessibility_check(false);
        let harness = harness.build_ui_state(show, None);
        Self { harness, out, _folder: folder }
    }

    fn labels(&self) -> Vec<String> {
        self.harness.query_all_by_role(Role::Label).filter_map(|label| label.value()).collect()
    }

    fn shows(&self, text: &str) -> bool {
        self.harness.query_all_by_label_contains(text).next().is_some()
    }

    #[track_caller]
    fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let began = Instant::now();
        self.harness.step();
        while !holds(self) {
            assert!(began.elapsed() < HANG_TIMEOUT, "no `{what}` in {:?}", self.labels());
            std::thread::sleep(Duration::from_millis(10));
            self.harness.step();
        }
        self.harness.run_steps(LAYOUT_STEPS);
    }

    #[track_caller]
    fn wait_for(&mut self, text: &str) {
        self.until(text, |window| window.shows(text));
    }

    #[track_caller]
    fn wait_for_frame(&mut self, position: usize) {
        let label = format!("Frame {position}");
        self.until(&label, |window| window.harness.query_by_label(&label).is_some());
    }

    #[track_caller]
    fn click(&mut self, label: &str) {
        self.harness.get_by_role_and_label(Role::Button, label).click();
        self.harness.run_steps(LAYOUT_STEPS);
    }

    fn press(&mut self, key: Key) {
        self.harness.key_press(key);
        self.harness.run_steps(LAYOUT_STEPS);
    }

    #[track_caller]
    fn type_into(&mut self, label: &str, text: &str) {
        let mut fields = self.harness.query_all_by_label_contains(label);
        let is_field = |node: &egui_kittest::Node| {
            egui_kittest::kittest::NodeT::accesskit_node(node).role() == Role::TextInput
        };
        fields.rfind(is_field).expect(label).focus();
        drop(fields);
        self.harness.step();
        self.harness.key_press_modifiers(Modifiers::COMMAND, Key::A);
        self.harness.event(eframe::egui::Event::Text(text.into()));
        self.harness.run_steps(LAYOUT_STEPS);
    }

    fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.out.join(name)).unwrap_or_default()
    }

    /// How many frames the tracker has reported, once it has had time for more.
    fn tracked(&mut self) -> usize {
        for _ in 0..20 {
            std::thread::sleep(Duration::from_millis(20));
            self.harness.step();
        }
        self.text("frames.csv").lines().count() - 1
    }

    /// Closes on another thread, so that a close which hangs fails the test.
    fn close(&mut self) -> anyhow::Result<()> {
        let app = self.harness.state_mut().take().unwrap();
        let (sender, closed) = crossbeam::channel::bounded(1);
        std::thread::spawn(move || _ = sender.send(app.close()));
        closed.recv_timeout(HANG_TIMEOUT).expect("closing the window hangs")
    }
}

#[test]
fn pause_holds_the_tracker_a_step_lets_one_frame_through_and_closing_saves() {
    let mut window = Window::replay(SAMPLE, "", CRAWL);
    window.wait_for_frame(0);
    window.click("Pause");
    // Raising the speed must not end the pause.
    (0..7).for_each(|_| window.press(Key::ArrowUp));
    assert_eq!(window.tracked(), 1);
    window.click("Step");
    window.wait_for_frame(1);
    window.press(Key::ArrowRight);
    window.wait_for_frame(2);
    window.click("Back");
    window.wait_for_frame(1);
    assert_eq!(window.tracked(), 3);

    window.close().unwrap();
    assert_eq!(
        window.text("trajectory.txt").lines().filter(|row| !row.starts_with('#')).count(),
        3
    );
    assert!(window.text("report.json").contains("\"stopped\": true"));
}

#[test]
fn seeking_shows_any_frame_and_the_trajectory_is_that_of_a_headless_run() {
    let mut window = Window::replay(SAMPLE, "--frames ..12", CRAWL);
    window.wait_for_frame(0);
    let seek = |window: &mut Window, index: usize| {
        let rect = window.harness.get_by_label("Timeline").rect();
        let at = pos2(rect.left() + rect.width() * (index as f32 + 0.5) / 12.0, rect.center().y);
        window.harness.hover_at(at);
        window.harness.drag_at(at);
        window.harness.drop_at(at);
        window.wait_for_frame(index);
    };
    seek(&mut window, 9);
    assert_eq!(window.tracked(), 10);
    // This frame has left memory, so its keypoints and its pairs come from the disk.
    seek(&mut window, 2);
    window.click("Pairs");
    window.wait_for("Frame 2 against");
    for tab in [Key::Num3, Key::Num4, Key::Num1] {
        window.press(tab);
    }
    (0..7).for_each(|_| window.press(Key::ArrowUp));
    window.press(Key::Space);
    window.wait_for("saved in");
    window.wait_for_frame(11);
    window.close().unwrap();

    let (launcher, input) = launcher(SAMPLE.as_ref(), &window.out.join("alone"), "--frames ..12");
    launcher
        .execute(&RunRequest { input, control: Control::default(), retry: None }, None)
        .unwrap();
    for name in ["trajectory.txt", "trajectory_live.txt", "frames.csv"] {
        assert!(window.text(name).lines().count() > 12);
        assert_eq!(window.text(name), window.text(&format!("alone/{name}")));
    }
}

#[test]
fn a_pair_is_selected_from_the_table() {
    let mut window = Window::replay(SAMPLE, "--frames ..6", Pace::Times(0.2));
    window.wait_for_frame(5);
    window.click("Pairs");
    window.wait_for("Frame 5 against");
    for target in [4, 3] {
        window.harness.get_by_label_contains(&format!("frame {target}")).click();
        window.wait_for(&format!("Frame 5 against {target}"));
        assert!(window.shows(&format!("dense verify of frame {target}")));
    }
}

#[test]
fn trouble_is_found_explained_and_fixed_by_a_setting() {
    let flags = "--frames ..8 --set verify.min_area_m2=10 --set verify.min_correlation=1 --set tracking.dense=false";
    let mut window = Window::replay(SAMPLE, flags, CRAWL);
    window.wait_for_frame(0);
    window.click("Next trouble");
    window.wait_for_frame(1);
    assert!(window.shows("no pair passed"));

    window.click("Settings");
    window.type_into("Find", "verify.min_");
    window.type_into("min_area_m2", "11");
    assert!(window.shows("`verify.min_area_m2` is 11, but must be from 0 to 10"));
    window.type_into("min_area_m2", "0.03");
    window.click("Re-run");
    window.wait_for("dense correlation");
    window.click("Pairs");
    window.wait_for("< 1");
    window.harness.get_by_label("fails verify.min_correlation").click();
    window.harness.run_steps(LAYOUT_STEPS);
    window.type_into("min_correlation", "0.6");
    window.click("Re-run");
    window.wait_for("(was predicted)");
    assert!(
        window.shows("1 of 2 tracked, keyframes 1, loops 0; it had verify.min_correlation=1.0")
    );

    window.click("Save as");
    assert!(window.text("retry-2/settings.toml").contains("min_correlation = 0.6\n"));
    window.click("Save as");
    assert!(window.shows("That file exists"));
    window.close().unwrap();
    assert!(window.text("frames.csv").contains("predicted"));
    assert!(!window.text("retry-2/frames.csv").contains("predicted"));
}

#[test]
fn the_diagnosis_in_the_docs_finds_and_fixes_the_rejected_frame() {
    let mut window = Window::new(|out| {
        let out = out.to_str().unwrap();
        let words = ["bundleflow", "demo", "--stride", "40", "--backend", "cpu", "--out", out];
        let Some(Command::Demo(tracking)) = Cli::parse_from(words).command else { unreachable!() };
        let flags = RunFlags { tracking, ..RunFlags::default() };
        let launcher = Arc::new(Launcher::new(Some(Input::Demo), flags).unwrap());
        (launcher.runner(), Some(Input::Demo), Pace::Full)
    });
    window.wait_for("saved in");
    window.wait_for_frame(280);
    window.press(Key::Home);
    for position in [40, 120] {
        window.press(Key::N);
        window.wait_for_frame(position);
    }
    window.click("Pairs");
    window.wait_for("Frame 120 against");
    window.harness.query_all_by_label_contains("frame 80").next().unwrap().click();
    window.wait_for("Frame 120 against 80");
    window.harness.query_all_by_label("fails verify.max_conflict").next().unwrap().click();
    window.harness.run_steps(LAYOUT_STEPS);
    window.type_into("max_conflict", "0.3");
    window.click("Re-run, changed from here");
    window.wait_for("(was lost)");
    window.click("Play");
    window.wait_for("8 of 8 tracked");
    window.close().unwrap();
}

#[test]
fn a_change_from_one_frame_on_leaves_the_earlier_ones_and_can_be_repeated() {
    let mut window = Window::replay(SAMPLE, "--frames ..6", Pace::Full);
    window.wait_for("saved in");
    window.wait_for_frame(5);
    window.press(Key::ArrowLeft);
    window.wait_for_frame(4);
    window.press(Key::S);
    window.type_into("Find", "max_");
    window.type_into("max_keypoints", "200");
    window.click("Re-run, changed from here");
    assert!(window.shows("cannot change during a run"));
    window.click("Undo");
    window.type_into("max_matches", "50");
    window.click("Re-run, changed from here");
    window.wait_for("From frame 4 this run has matching.max_matches=50");
    window.wait_for_frame(4);
    window.close().unwrap();

    let rows = |name| window.text(name).lines().map(String::from).collect::<Vec<_>>();
    let (first, second) = (rows("frames.csv"), rows("retry-1/frames.csv"));
    assert!(first[..5] == second[..5] && first[5] != second[5] && second.len() == 6);
    let flags = format!("--config {}", window.out.join("retry-1/config.toml").display());
    let (launcher, input) = launcher(SAMPLE.as_ref(), &window.out.join("again"), &flags);
    launcher
        .execute(&RunRequest { input, control: Control::default(), retry: None }, None)
        .unwrap();
    assert_eq!(rows("again/frames.csv")[..6], second);
}

#[test]
fn a_bad_file_is_refused_with_a_message_and_the_run_stays() {
    let folder = tempfile::tempdir().unwrap();
    let bad = folder.path().join("notes.bag");
    std::fs::write(&bad, "not a recording").unwrap();
    let mut window = Window::replay(SAMPLE, "--frames ..2", Pace::Full);
    window.wait_for("saved in");
    window.click("Open…");
    window.type_into("Recording:", bad.to_str().unwrap());
    window.click("Open");
    window.wait_for(&format!("{}", bad.display()));
    window.wait_for("its start is damaged");
    window.close().unwrap();
    assert!(window.text("report.json").contains("\"tracked\": 2"));
}

#[test]
fn a_stop_while_the_input_opens_leaves_the_earlier_run_alone() {
    let out = tempfile::tempdir().unwrap();
    let replay = |control| {
        let (launcher, input) = launcher(SAMPLE.as_ref(), out.path(), "--frames ..2 --force");
        launcher.execute(&RunRequest { input, control, retry: None }, None)
    };
    replay(Control::default()).unwrap();
    let stopped = Control::default();
    stopped.stop().request();
    assert!(replay(stopped).unwrap_err().is::<StoppedBeforeStart>());
    let report = std::fs::read_to_string(out.path().join("report.json")).unwrap();
    assert!(report.contains("\"tracked\": 2"));
}

#[test]
fn a_frame_of_another_size_can_be_pointed_at() {
    let folder = tempfile::tempdir().unwrap();
    let scene = Scene::room();
    let writer = TumWriter::create(folder.path(), "png").unwrap();
    for (frame, width) in [160, 160, 16].into_iter().enumerate() {
        let image = scene.clone().with_size(Size::new(width, width * 3 / 4)).render(frame);
        writer.write(scene.stamp(frame), &image).unwrap();
    }
    writer.finish(&scene.with_size(Size::new(160, 120)).calibration(), None).unwrap();
    let mut window = Window::replay(folder.path(), "", Pace::Full);
    window.wait_for("saved in");
    window.wait_for_frame(2);
    for x in (100..1200).step_by(100) {
        for y in [150.0, 300.0] {
            window.harness.hover_at(pos2(x as f32, y));
            window.harness.step();
        }
    }
    window.wait_for("16x12");
    window.close().unwrap();
}

#[test]
#[cfg(not(has_realsense))]
fn without_arguments_it_offers_a_choice_and_says_why_there_is_no_camera() {
    let launcher = Arc::new(Launcher::new(None, RunFlags::default()).unwrap());
    let mut window = Window::new(|_| (launcher.runner(), None, Pace::Full));
    window.wait_for("Demo");
    window.click("Camera");
    window.wait_for("--features realsense");
}

#[test]
fn a_camera_is_recorded_by_the_button_and_its_stall_leaves_the_window_responsive() {
    use bundleflow::source::{self, camera};
    use scripted::{Scripted, Step, Take, Tick};
    let scene = bundleflow::synth::Scene::demo().with_size(scripted::SIZE);
    let images = [0, 1, 2].map(|frame| scene.render(frame));
    let frames = (0..60).flat_map(|frame| {
        let tick = Tick::steady(frame);
        let image = &images[frame % 3];
        let samples = vec![tick.colour(image.colour().clone()), tick.depth(image.depth().clone())];
        [Step::Deliver(samples), Step::Block(Duration::from_millis(100))]
    });
    // The driver then blocks far beyond the hang timeout, so closing must not wait for it.
    let steps = frames.chain([Step::Block(10 * HANG_TIMEOUT)]).collect();
    let driver = Scripted::single(vec![Take { calibration: scene.calibration(), steps }]);
    let mut window = Window::new(|out| {
        let out = out.to_owned();
        let runner: Runner = Arc::new(move |request, observer| {
            let mut flags = RunFlags::default();
            flags.tracking.out = Some(out.clone());
            let setup = RunSetup {
                flags: &flags,
                request,
                backend: &bundleflow::vision::Backend::cpu(),
                observer: Some(observer),
                output_claim: Some(&Default::default()),
            };
            track_opened_camera(&setup, camera::open(driver.clone(), &scripted::request())?, None)
        });
        (runner, Some(Input::Camera), Pace::Full)
    });
    window.wait_for("USB 3.2");
    window.click("Record");
    window.wait_for("recording-1.mcap: ");
    window.wait_for("waiting for the camera");
    assert!(window.shows("colour 30.0 Hz") && window.shows("skew 0.0 ms"), "{:?}", window.labels());
    window.click("Stop recording");
    window.wait_for("recorded ");
    window.press(Key::Home);
    window.wait_for_frame(0);

    window.close().unwrap();
    assert!(window.text("report.json").contains("\"usb\": \"3.2\""));
    let recorded = source::open(window.out.join("recording-1.mcap"), &Default::default()).unwrap();
    assert!(recorded.info().frames > Some(5), "{:?}", recorded.info());
}
