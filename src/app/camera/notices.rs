//! Prints the capture thread's messages on another thread, so a paused terminal cannot block it.

use crossbeam::channel::{Receiver, Sender, bounded};
use std::time::Duration;

/// While this many lines wait, further ones are dropped.
const MAX_WAITING: usize = 64;
/// How long the last lines get to appear, when the camera closes.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(200);

pub struct Notices {
    lines: Option<Sender<String>>,
    /// This channel disconnects once every line has been printed.
    ended: Receiver<()>,
}

impl Notices {
    pub fn start(print: impl FnMut(String) + Send + 'static) -> std::io::Result<Self> {
        let (lines, waiting) = bounded(MAX_WAITING);
        let (running, ended) = bounded(0);
        std::thread::Builder::new().name("notices".into()).spawn(move || {
            waiting.into_iter().for_each(print);
            drop(running);
        })?;
        Ok(Self { lines: Some(lines), ended })
    }

    /// Queues a line without blocking.
    pub fn post(&self, line: String) {
        if let Some(lines) = &self.lines {
            _ = lines.try_send(line);
        }
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        self.lines = None;
        _ = self.ended.recv_timeout(FLUSH_TIMEOUT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_terminal_blocks_neither_posting_nor_dropping() {
        let (terminal, screen) = bounded(0);
        let notices = Notices::start(move |line| terminal.send(line).unwrap()).unwrap();
        (0..1000).for_each(|number| notices.post(number.to_string()));
        drop(notices);
        let shown: Vec<_> = screen.into_iter().collect();
        assert!(shown[0] == "0" && (MAX_WAITING..1000).contains(&shown.len()), "{shown:?}");
    }
}
