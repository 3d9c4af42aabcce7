//! Which frame is shown, and how that moves on. The tracker is held back to match.

use super::log::Log;
use bundleflow::pipeline::{Control, Pace};
use std::time::Instant;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Motion {
    Still,
    /// Through frames that are already tracked; the present one was due at this time.
    Replaying(Instant),
    /// With the newest frame.
    Following,
    /// The same at full speed, until a frame is in trouble.
    Hunting,
    /// To a position, once there is a log to find it in.
    Seeking(usize),
}

pub struct Transport {
    control: Control,
    pub speed: Pace,
    motion: Motion,
    /// The number of the frame to show. The tracker may not have reached it.
    at: usize,
    /// The pace that the tracker was last given.
    given: Pace,
}

impl Transport {
    /// Plays from the start, or hurries to the frame at `position` and waits there.
    pub fn new(control: Control, speed: Pace, position: Option<usize>) -> Self {
        let (motion, given) =
            position.map_or((Motion::Following, speed), |at| (Motion::Seeking(at), Pace::Paused));
        control.set_pace(given);
        Self { control, speed, motion, at: 0, given }
    }

    pub fn is_playing(&self) -> bool {
        !matches!(self.motion, Motion::Still | Motion::Seeking(_))
    }

    /// The number of the frame that was asked for.
    pub fn wanted(&self) -> usize {
        self.at
    }

    /// The number of the nearest frame that can be shown.
    pub fn shown(&self, log: &Log) -> Option<usize> {
        Some(self.at.min(log.rows.len().checked_sub(1)?))
    }

    /// Moves on as time has passed. `is_over` says that no more frames will come.
    pub fn advance(&mut self, log: &Log, is_over: bool) {
        let newest = log.rows.len().saturating_sub(1);
        while let Motion::Replaying(due) = self.motion {
            let Some([shown, next]) = log.rows.get(self.at..self.at + 2) else {
                self.motion = Motion::Following;
                break;
            };
            let gap = self.speed.between(shown.stamp, next.stamp);
            let Some(due) = gap.map(|gap| due + gap).filter(|&due| due <= Instant::now()) else {
                break;
            };
            self.at += 1;
            // At full speed there is no clock, so each repaint shows the next frame.
            if self.speed == Pace::Full {
                self.motion = Motion::Replaying(Instant::now());
                break;
            }
            self.motion = Motion::Replaying(due);
        }
        match self.motion {
            Motion::Following => self.at = newest,
            Motion::Hunting => match self.trouble_ahead(log) {
                Some(trouble) => self.seek(log, trouble),
                None => self.at = newest,
            },
            Motion::Seeking(position) => self.seek(log, log.index(position)),
            Motion::Still | Motion::Replaying(_) => {}
        }
        if is_over && self.at >= newest {
            (self.at, self.motion) = (newest, Motion::Still);
        }
        self.steer();
    }

    fn steer(&mut self) {
        let pace = match self.motion {
            Motion::Following => self.speed,
            Motion::Hunting => Pace::Full,
            _ => Pace::Paused,
        };
        if std::mem::replace(&mut self.given, pace) != pace {
            self.control.set_pace(pace);
        }
    }

    /// Shows frame number `index` and waits there, tracking up to it if need be.
    pub fn seek(&mut self, log: &Log, index: usize) {
        (self.at, self.motion) = (index.min(log.length().saturating_sub(1)), Motion::Still);
        // This also calls off an earlier hurry.
        self.given = Pace::Paused;
        self.control.set_pace(Pace::Paused);
        if self.at >= log.rows.len() {
            self.control.hurry_to(log.position(self.at));
        }
    }

    pub fn step(&mut self, log: &Log, frames: isize) {
        self.seek(log, self.at.saturating_add_signed(frames));
    }

    pub fn toggle(&mut self, log: &Log, is_over: bool) {
        let shown = self.shown(log).unwrap_or(0);
        if self.is_playing() {
            self.seek(log, shown);
        } else if log.start.is_realtime && !is_over {
            self.motion = Motion::Following;
        } else {
            let is_at_end = is_over && shown + 1 >= log.rows.len();
            self.seek(log, if is_at_end { 0 } else { shown });
            self.motion = Motion::Replaying(Instant::now());
        }
    }

    fn trouble_ahead(&self, log: &Log) -> Option<usize> {
        (self.at + 1..log.rows.len()).find(|&index| log.begins_trouble(index))
    }

    pub fn trouble_behind(&self, log: &Log) -> Option<usize> {
        (0..self.shown(log)?).rfind(|&index| log.begins_trouble(index))
    }

    pub fn may_have_trouble_ahead(&self, log: &Log, is_over: bool) -> bool {
        !is_over || self.trouble_ahead(log).is_some()
    }

    /// Goes to the next trouble, tracking on until there is some.
    pub fn hunt(&mut self, log: &Log) {
        (self.at, self.motion) = (self.shown(log).unwrap_or(0), Motion::Hunting);
    }
}
