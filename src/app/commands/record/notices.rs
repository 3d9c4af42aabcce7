//! Prints for the capture thread, which a paused terminal or a full pipe must not hold up.

use crossbeam::channel::{Receiver, Sender, bounded};
use std::time::Duration;

/// Later lines are dropped until these have been read.
const MOST_WAITING: usize = 64;
/// How long the last lines get to appear, when the camera closes.
const CLOSING: Duration = Duration::from_millis(200);

pub struct Notices {
    lines: Option<Sender<String>>,
    /// Closes when all has been printed.
    ended: Receiver<()>,
}

impl Notices {
    pub fn start(print: impl FnMut(String) + Send + 'static) -> std::io::Result<Self> {
        let ((lines, waiting), (running, ended)) = (bounded(MOST_WAITING), bounded(0));
        std::thread::Builder::new().name("notices".into()).spawn(move || {
            waiting.into_iter().for_each(print);
            drop(running);
        })?;
        Ok(Self { lines: Some(lines), ended })
    }

    /// Never waits.
    pub fn post(&self, line: String) {
        _ = self.lines.as_ref().map(|lines| lines.try_send(line));
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        self.lines = None;
        _ = self.ended.recv_timeout(CLOSING);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_that_takes_nothing_holds_up_nobody() {
        let (terminal, screen) = bounded(0);
        let notices = Notices::start(move |line| terminal.send(line).unwrap()).unwrap();
        (0..1000).for_each(|number| notices.post(number.to_string()));
        drop(notices);
        let shown: Vec<_> = screen.into_iter().collect();
        assert!(shown[0] == "0" && (MOST_WAITING..1000).contains(&shown.len()), "{shown:?}");
    }
}
