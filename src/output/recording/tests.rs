//! Tests the recorder against disks that fail.

use super::disk::Disk;
use super::recorder::QUEUE_BYTES;
use super::*;
use crate::geometry::Size;
use crate::image::Image;
use crate::source::{Generated, Raw, Source};
use crate::synth::Scene;
use parking_lot::Mutex;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A disk that holds `capacity` bytes, and stalls for as long as its lock is held.
#[derive(Clone)]
struct MemoryDisk {
    bytes: Arc<Mutex<Vec<u8>>>,
    capacity: usize,
}

impl Write for MemoryDisk {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        let mut bytes = self.bytes.lock();
        match more.len().min(self.capacity - bytes.len()) {
            0 => Err(io::ErrorKind::StorageFull.into()),
            fitting => bytes.write(&more[..fitting]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Disk for MemoryDisk {
    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.bytes.lock().truncate(length as usize);
        Ok(())
    }
}

impl MemoryDisk {
    fn with_writer(capacity: usize) -> (Self, McapWriter) {
        let disk = Self { bytes: Arc::default(), capacity };
        let source = Generated::new(Scene::named("demo").unwrap());
        let writer =
            McapWriter::with_disk(Box::new(disk.clone()), Path::new("x.mcap"), source.info(), None);
        (disk, writer.unwrap())
    }

    /// The times of the images, read as strictly as the `mcap` crate can.
    fn image_times_ns(&self) -> Vec<u64> {
        let bytes = self.bytes.lock();
        let messages = mcap::MessageStream::new(&bytes).unwrap().map(Result::unwrap);
        messages.filter(|m| m.channel.topic.ends_with("image_raw")).map(|m| m.log_time).collect()
    }
}

fn depth(nanos: i64, side: usize) -> Raw {
    let image = Image::from_fn(Size::new(side, side), |x, y| (x * x * 31 + y * 17) as u16);
    Raw::Depth { stamp: Stamp::from_nanos(nanos), image: Arc::new(image) }
}

fn wait_until(done: impl Fn() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_disk_that_fills_at_any_byte_leaves_a_closed_file() {
    let record = |capacity| {
        let (disk, mut writer) = MemoryDisk::with_writer(capacity);
        let saved = (0..4).take_while(|&n| writer.write(&depth(n, 4)).and(writer.flush()).is_ok());
        (saved.count(), writer.finish(), disk)
    };
    let full_length = record(usize::MAX).1.unwrap() as usize;
    for capacity in (150..full_length).step_by(7) {
        let (saved, finished, disk) = record(capacity);
        let kept = disk.image_times_ns();
        assert!(finished.is_err() && kept.len() + 1 >= saved, "{capacity}: {kept:?} of {saved}");
        assert!(kept.iter().copied().eq(0..kept.len() as u64));
    }
}

#[test]
fn a_full_disk_stops_the_recording_and_says_so() {
    let (disk, writer) = MemoryDisk::with_writer(20_000);
    let recorder = Recorder::spawn(writer, Path::new("x.mcap"), Duration::MAX).unwrap();
    recorder.offer(depth(0, 4));
    wait_until(|| disk.bytes.lock().len() > 500);
    wait_until(|| {
        recorder.offer(depth(1, 500));
        recorder.status().stopped.is_some()
    });
    recorder.offer(depth(2, 4));
    let status = recorder.finish();
    assert!(status.stopped.unwrap().starts_with("cannot write x.mcap: no storage space"));
    assert_eq!((status.queued_bytes, disk.image_times_ns()[0]), (0, 0));
}

#[test]
fn a_stalled_disk_blocks_no_caller_and_memory_is_bounded() {
    let (disk, writer) = MemoryDisk::with_writer(usize::MAX);
    let stall = disk.bytes.lock();
    let recorder = Recorder::spawn(writer, Path::new("x.mcap"), Duration::from_secs(2)).unwrap();
    let two_mebibytes = depth(0, 1024);
    for _ in 0..1000 {
        recorder.offer(two_mebibytes.clone());
        assert!(recorder.status().queued_bytes <= QUEUE_BYTES);
    }
    assert!(recorder.status().dropped >= 950);
    let status = recorder.finish();
    assert!(status.stopped.unwrap().contains("the disk took nothing for 2 s"));
    assert_eq!((status.written + status.dropped, status.queued_bytes), (999, 0));

    // Should the disk come back, the file is closed after all.
    drop(stall);
    wait_until(|| Arc::strong_count(&disk.bytes) == 1);
    assert_eq!(disk.image_times_ns().len(), status.written + 1);
}

#[test]
fn stale_measurements_are_dropped_so_that_a_kill_loses_under_a_second() {
    let (disk, writer) = MemoryDisk::with_writer(usize::MAX);
    let stall = disk.bytes.lock();
    let recorder = Recorder::spawn(writer, Path::new("x.mcap"), Duration::MAX).unwrap();
    // Each image is larger than a chunk, so the writing thread soon blocks on the disk.
    (0..10).for_each(|nanos| recorder.offer(depth(nanos, 1024)));
    std::thread::sleep(Duration::from_secs(1));
    drop(stall);
    wait_until(|| recorder.status().queued_bytes == 0);
    recorder.offer(depth(10, 4));
    let status = recorder.finish();
    assert!(status.dropped >= 7 && status.written + status.dropped == 11, "{status:?}");
    assert_eq!(disk.image_times_ns().last(), Some(&10));
}
