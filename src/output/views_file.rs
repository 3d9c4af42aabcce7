//! Appends the frames that a run keeps to `views.bfscan`. They are compressed on rayon's threads.

use super::error::{OutputError, writing};
use super::rows::RowFile;
use crate::geometry::Calibration;
use crate::map::file::{KeptFrame, VIEWS_PREAMBLE};
use crossbeam::channel::{Receiver, bounded};
use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;

/// The run waits if more frames than this are yet to be compressed.
const MAX_WAITING: usize = 32;

pub(super) struct ViewsFile {
    path: PathBuf,
    calibration: Calibration,
    /// It is made when the first frame is ready.
    file: Option<RowFile>,
    waiting: VecDeque<Receiver<io::Result<Vec<u8>>>>,
}

impl ViewsFile {
    pub fn new(path: PathBuf, calibration: Calibration) -> Self {
        Self { path, calibration, file: None, waiting: VecDeque::new() }
    }

    pub fn add(&mut self, frame: &KeptFrame) -> Result<(), OutputError> {
        let (frame, calibration, (reply, encoded)) = (frame.clone(), self.calibration, bounded(1));
        rayon::spawn(move || _ = reply.send(frame.encode(&calibration)));
        self.waiting.push_back(encoded);
        self.write(MAX_WAITING)
    }

    /// Writes the frames that are ready, in their order, and waits until no more than `left` are not.
    pub fn write(&mut self, left: usize) -> Result<(), OutputError> {
        while self.waiting.front().is_some_and(|next| !next.is_empty() || self.waiting.len() > left)
        {
            let section = self.waiting.pop_front().and_then(|next| next.recv().ok());
            let section = section
                .unwrap_or(Err(io::ErrorKind::Interrupted.into()))
                .map_err(writing(&self.path))?;
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(RowFile::create(self.path.clone())?),
            };
            let preamble = if file.is_empty() { &VIEWS_PREAMBLE[..] } else { &[] };
            file.append(&[preamble, &section].concat())?;
        }
        Ok(())
    }
}
