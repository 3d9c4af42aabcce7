//! The file or connection behind the SDK. The SDK's own sinks only log a failure; this reports it.

use super::target::TargetKind;
use super::{RerunError, RerunTarget, viewer};
use parking_lot::Mutex;
use rerun::RecordingStream;
use rerun::external::re_log_encoding::{EncodeError, Encoder, EncodingOptions};
use rerun::external::re_uri::ProxyUri;
use rerun::log::{ChunkBatcherConfig, LogMsg};
use rerun::sink::{GrpcSink, GrpcSinkConnectionState, LogSink, SinkFlushError};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

pub(super) const APPLICATION: &str = "bundleflow";
/// What the SDK may hold before the logging thread has to wait.
const IN_FLIGHT_BYTES: u64 = 16 << 20;
/// How long rows gather into one chunk. A chunk costs far more than a row, to write and to index.
const FILE_BATCH_TIME: Duration = Duration::from_secs(1);
const VIEWER_BATCH_TIME: Duration = Duration::from_millis(100);

/// A file that is being written, or why it no longer is.
type FileEncoder = Result<Encoder<File>, EncodeError>;

enum Kind {
    File(PathBuf, Box<Mutex<FileEncoder>>),
    /// The connection, until it is closed.
    Viewer(String, Mutex<Option<Arc<GrpcSink>>>),
}

/// Where the SDK's messages go.
pub(super) struct Destination {
    kind: Kind,
    sent: AtomicUsize,
}

fn write_error(path: &Path, cause: impl Into<EncodeError>) -> RerunError {
    let cause = match cause.into() {
        EncodeError::Write(cause) => cause,
        other => io::Error::other(other.to_string()),
    };
    RerunError::Write { path: path.into(), cause }
}

fn create(path: &Path, replace: bool) -> Result<Encoder<File>, RerunError> {
    path.parent().map_or(Ok(()), fs::create_dir_all).map_err(|cause| write_error(path, cause))?;
    let file = match if replace { File::create(path) } else { File::create_new(path) } {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
            return Err(RerunError::Taken(path.into()));
        }
        file => file.map_err(|cause| write_error(path, cause))?,
    };
    Encoder::new_eager(rerun::build_info().version, EncodingOptions::PROTOBUF_COMPRESSED, file)
        .map_err(|cause| write_error(path, cause))
}

impl Destination {
    pub fn open(target: &RerunTarget, replace: bool) -> Result<Self, RerunError> {
        let connect = |uri: ProxyUri| {
            Kind::Viewer(uri.to_string(), Mutex::new(Some(Arc::new(GrpcSink::new(uri)))))
        };
        let kind = match &target.0 {
            TargetKind::File(path) => {
                Kind::File(path.clone(), Box::new(Mutex::new(Ok(create(path, replace)?))))
            }
            TargetKind::Spawn => connect(viewer::spawn()?),
            TargetKind::Viewer(uri) => viewer::reach(uri).map(|()| connect(uri.clone()))?,
        };
        Ok(Self { kind, sent: 0.into() })
    }

    /// Makes a recording stream that writes here. It must be dropped before [`Self::close`].
    pub fn stream(self: &Arc<Self>, name: &str) -> Result<RecordingStream, RerunError> {
        let flush_tick = if self.is_file() { FILE_BATCH_TIME } else { VIEWER_BATCH_TIME };
        let batching = ChunkBatcherConfig {
            flush_tick,
            // A flush by size skips the next tick, so that pictures would hold back all else.
            flush_num_bytes: u64::MAX,
            max_bytes_in_flight: IN_FLIGHT_BYTES,
            ..ChunkBatcherConfig::DEFAULT
        };
        let (_, store, properties, _, hooks, _) =
            rerun::RecordingStreamBuilder::new(APPLICATION).recording_name(name).into_args();
        let sink = Box::new(SdkSink(self.clone()));
        RecordingStream::new(store, properties, Some(batching), hooks, sink)
            .map_err(RerunError::sdk)
    }

    pub fn is_file(&self) -> bool {
        matches!(self.kind, Kind::File(..))
    }

    /// How many messages have been accepted.
    pub fn sent(&self) -> usize {
        self.sent.load(Relaxed)
    }

    /// Whether the file or the viewer still accepts data.
    pub fn is_open(&self) -> bool {
        match &self.kind {
            // Whoever holds the lock is writing.
            Kind::File(_, file) => file.try_lock().is_none_or(|file| file.is_ok()),
            Kind::Viewer(_, viewer) => viewer.lock().as_ref().is_some_and(|viewer| {
                !matches!(viewer.status(), GrpcSinkConnectionState::Disconnected(_))
            }),
        }
    }

    /// The error for a viewer that has stalled. A file has none, since it is always waited for.
    pub fn stalled(&self) -> Option<RerunError> {
        let Kind::Viewer(url, _) = &self.kind else { return None };
        Some(RerunError::ViewerLost { url: url.clone(), what: "stopped reading" })
    }

    /// Waits until all has arrived, for ever if a viewer stalls.
    pub fn close(&self) -> Result<(), RerunError> {
        match &self.kind {
            Kind::File(path, file) => {
                let file = std::mem::replace(&mut *file.lock(), Err(EncodeError::AlreadyFinished));
                let finished = file.and_then(|mut encoder| encoder.finish());
                finished.map_err(|cause| write_error(path, cause))
            }
            Kind::Viewer(url, viewer) => {
                let viewer = viewer.lock().take();
                let flushed = viewer.map_or(Ok(()), |viewer| viewer.flush_blocking(Duration::MAX));
                flushed.map_err(|_| RerunError::ViewerLost { url: url.clone(), what: "has gone" })
            }
        }
    }

    /// Removes the file, unless it is a link or a device.
    pub fn discard(&self) {
        if let Kind::File(path, _) = &self.kind
            && path.symlink_metadata().is_ok_and(|found| found.is_file())
        {
            let _ = fs::remove_file(path);
        }
    }
}

/// The SDK's handle to a [`Destination`].
struct SdkSink(Arc<Destination>);

impl LogSink for SdkSink {
    fn send(&self, message: LogMsg) {
        match &self.0.kind {
            Kind::File(_, file) => {
                let mut file = file.lock();
                if let Ok(Err(cause)) = file.as_mut().map(|encoder| encoder.append(&message)) {
                    *file = Err(cause);
                }
            }
            Kind::Viewer(_, viewer) => {
                // The lock is released first, since `send` may block for ever.
                let viewer = viewer.lock().clone();
                if let Some(viewer) = viewer {
                    viewer.send(message);
                }
            }
        }
        self.0.sent.fetch_add(1, Relaxed);
    }

    /// [`Destination::close`] does the waiting.
    fn flush_blocking(&self, _: Duration) -> Result<(), SinkFlushError> {
        Ok(())
    }
}
