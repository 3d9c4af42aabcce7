//! Reads the frames of an MP4 file through the `ffmpeg` program.
//!
//! A video decodes only forwards, but several threads ask for its frames, a little out of order. So
//! each says first which it wants, and whoever is decoding keeps those for the others.

use crate::geometry::Size;
use crate::image::{Image, MAX_PIXELS};
use crate::source::SourceError;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

const PROGRAM: &str = "ffmpeg";

type Frame = Image<[u8; 3]>;

pub(super) struct Video {
    path: PathBuf,
    /// The frames that threads are waiting for, each with its pixels once they are decoded.
    wanted: Mutex<BTreeMap<usize, Option<Frame>>>,
    decoder: Mutex<Option<Decoder>>,
}

/// A running `ffmpeg`, which writes PPM images to a pipe.
struct Decoder {
    process: Child,
    images: BufReader<ChildStdout>,
    next_index: usize,
}

impl Video {
    pub fn open(path: &Path) -> Result<Self, SourceError> {
        let video = Self { path: path.into(), wanted: Mutex::default(), decoder: Mutex::default() };
        video.frame(0)?;
        Ok(video)
    }

    pub fn frame(&self, index: usize) -> Result<Frame, SourceError> {
        self.wanted.lock().entry(index).or_default();
        let mut decoder = self.decoder.lock();
        let decoded = self.wanted.lock().remove(&index).flatten();
        decoded.map_or_else(|| self.decode_up_to(index, &mut decoder), Ok).map_err(|error| {
            let cause = match error.kind() {
                io::ErrorKind::NotFound => format!(
                    "needs the program `{PROGRAM}` to be decoded, which is not on the PATH; \
                     install it, as with `apt install {PROGRAM}`"
                ),
                io::ErrorKind::UnexpectedEof => {
                    format!(
                        "has no frame {index}; it is cut short, or `{PROGRAM}` cannot decode it"
                    )
                }
                _ => format!("cannot be decoded by `{PROGRAM}`: {error}"),
            };
            SourceError::Video { path: self.path.clone(), cause }
        })
    }

    fn decode_up_to(&self, index: usize, running: &mut Option<Decoder>) -> io::Result<Frame> {
        let decoder = match running.take().filter(|decoder| decoder.next_index <= index) {
            Some(decoder) => running.insert(decoder),
            None => running.insert(Decoder::start(&self.path)?),
        };
        loop {
            let passed = decoder.next_index;
            let frame = decoder.next()?;
            if passed == index {
                return Ok(frame);
            }
            if let Some(slot) = self.wanted.lock().get_mut(&passed) {
                *slot = Some(frame);
            }
        }
    }
}

impl Decoder {
    fn start(path: &Path) -> io::Result<Self> {
        // With its protocol and format named, no file's name or content is taken for anything else.
        let mut input = OsString::from("file:");
        input.push(std::path::absolute(path)?);
        let mut command = Command::new(PROGRAM);
        // A rate for the input replaces its stamps, so that no frame is repeated or dropped.
        command.args(["-nostdin", "-noautorotate", "-r", "25", "-f", "mov", "-i"]).arg(input);
        command.args([
            "-map",
            "0:v:0",
            "-f",
            "image2pipe",
            "-c:v",
            "ppm",
            "-pix_fmt",
            "rgb24",
            "-",
        ]);
        // Ctrl-C is for this program, which then finishes the frames that are under way.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut process =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let images = BufReader::new(process.stdout.take().expect("its output is piped"));
        Ok(Self { process, images, next_index: 0 })
    }

    fn next(&mut self) -> io::Result<Frame> {
        let mut header = String::new();
        for _ in 0..3 {
            self.images.by_ref().take(32).read_line(&mut header)?;
        }
        let side = |text: &str| text.parse::<u16>().map_or(0, usize::from);
        let size = match header.split_whitespace().collect::<Vec<_>>()[..] {
            ["P6", width, height, "255"] => Size::new(side(width), side(height)),
            _ => return Err(io::ErrorKind::UnexpectedEof.into()),
        };
        if !(1..=MAX_PIXELS).contains(&size.area()) {
            return Err(io::Error::other(format!("its frames are {size}")));
        }
        let mut frame = Image::filled(size, [0; 3]);
        self.images.read_exact(frame.pixels_mut().as_flattened_mut())?;
        self.next_index += 1;
        Ok(frame)
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
