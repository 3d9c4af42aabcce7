//! Playback: which frame is shown, and how that advances. The tracker is paced to match.

use super::history::RunHistory;
use bundleflow::pipeline::{Control, Pace};
use std::time::Instant;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Mode {
    Paused,
    /// Playing frames that are already tracked. The one that is shown was due at this time.
    Replaying(Instant),
    /// Showing each new frame as the tracker reports it.
    Following,
    /// Following at full speed, until a frame is in trouble.
    FindingTrouble,
    /// Waiting for the run to start, and then going to this position in the recording.
    Seeking(usize),
}

pub struct Playback {
    control: Control,
    pub speed: Pace,
    mode: Mode,
    /// The number of the frame to show. The tracker may not have reached it.
    index: usize,
    /// The pace that the tracker was last given.
    tracker_pace: Pace,
}

impl Playback {
    /// Plays from the start, or hurries to the frame at `position` and waits there.
    pub fn new(control: Control, speed: Pace, position: Option<usize>) -> Self {
        let (mode, tracker_pace) =
            position.map_or((Mode::Following, speed), |at| (Mode::Seeking(at), Pace::Paused));
        control.set_pace(tracker_pace);
        Self { control, speed, mode, index: 0, tracker_pace }
    }

    pub fn is_playing(&self) -> bool {
        !matches!(self.mode, Mode::Paused | Mode::Seeking(_))
    }

    /// The number of the frame that was asked for.
    pub fn wanted(&self) -> usize {
        self.index
    }

    /// The number of the nearest frame that can be shown.
    pub fn shown(&self, history: &RunHistory) -> Option<usize> {
        Some(self.index.min(history.rows.len().checked_sub(1)?))
    }

    /// Advances by the time that has passed. `is_over` says that no more frames will come.
    pub fn advance(&mut self, history: &RunHistory, is_over: bool) {
        let newest = history.rows.len().saturating_sub(1);
        while let Mode::Replaying(due) = self.mode {
            let Some([shown, next]) = history.rows.get(self.index..self.index + 2) else {
                self.mode = Mode::Following;
                break;
            };
            let gap = self.speed.between(shown.stamp, next.stamp);
            let Some(due) = gap.map(|gap| due + gap).filter(|&due| due <= Instant::now()) else {
                break;
            };
            self.index += 1;
            // At full speed there is no clock, so each repaint shows the next frame.
            if self.speed == Pace::Full {
                self.mode = Mode::Replaying(Instant::now());
                break;
            }
            self.mode = Mode::Replaying(due);
        }
        match self.mode {
            Mode::Following => self.index = newest,
            Mode::FindingTrouble => match self.trouble_ahead(history) {
                Some(trouble) => self.seek(history, trouble),
                None => self.index = newest,
            },
            Mode::Seeking(position) => self.seek(history, history.index(position)),
            Mode::Paused | Mode::Replaying(_) => {}
        }
        if is_over && self.index >= newest {
            self.index = newest;
            self.mode = Mode::Paused;
        }
        self.pace_tracker();
    }

    fn pace_tracker(&mut self) {
        let pace = match self.mode {
            Mode::Following => self.speed,
            Mode::FindingTrouble => Pace::Full,
            _ => Pace::Paused,
        };
        if std::mem::replace(&mut self.tracker_pace, pace) != pace {
            self.control.set_pace(pace);
        }
    }

    /// Shows frame number `index` and waits there, tracking up to it if need be.
    pub fn seek(&mut self, history: &RunHistory, index: usize) {
        self.index = index.min(history.length().saturating_sub(1));
        self.mode = Mode::Paused;
        // Setting the pace also cancels an earlier `hurry_to`.
        self.tracker_pace = Pace::Paused;
        self.control.set_pace(Pace::Paused);
        if self.index >= history.rows.len() {
            self.control.hurry_to(history.position(self.index));
        }
    }

    pub fn step(&mut self, history: &RunHistory, frames: isize) {
        self.seek(history, self.index.saturating_add_signed(frames));
    }

    pub fn toggle(&mut self, history: &RunHistory, is_over: bool) {
        let shown = self.shown(history).unwrap_or(0);
        if self.is_playing() {
            self.seek(history, shown);
        } else if history.start.is_realtime && !is_over {
            self.mode = Mode::Following;
        } else {
            let is_at_end = is_over && shown + 1 >= history.rows.len();
            self.seek(history, if is_at_end { 0 } else { shown });
            self.mode = Mode::Replaying(Instant::now());
        }
    }

    fn trouble_ahead(&self, history: &RunHistory) -> Option<usize> {
        (self.index + 1..history.rows.len()).find(|&index| history.begins_trouble(index))
    }

    pub fn trouble_behind(&self, history: &RunHistory) -> Option<usize> {
        (0..self.shown(history)?).rfind(|&index| history.begins_trouble(index))
    }

    pub fn may_have_trouble_ahead(&self, history: &RunHistory, is_over: bool) -> bool {
        !is_over || self.trouble_ahead(history).is_some()
    }

    /// Goes to the next trouble, tracking on until there is some.
    pub fn find_next_trouble(&mut self, history: &RunHistory) {
        self.index = self.shown(history).unwrap_or(0);
        self.mode = Mode::FindingTrouble;
    }
}
