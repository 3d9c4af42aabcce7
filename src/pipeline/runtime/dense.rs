//! The dense stage's thread, which fuses frames after tracking has finished with them.

use crate::dense::{LiveFrame, LiveFusion, MapChange, Moment, Volume};
use crate::map::MaskedFrame;
use crate::pipeline::{LiveVolume, PipelineError, Settings};
use crate::tracking::Setup;
use crate::vision::backend::Methods;
use crate::vision::correction::Correction;
use crate::vision::device::Result;
use crate::vision::fusion::SampleInput;
use crate::vision::pool::Pooled;
use crate::vision::pyramid::Pyramid;
use crossbeam::channel::{Receiver, Sender, TrySendError, bounded, select};
use std::sync::Arc;

/// So many frames may wait. Beyond that a replay waits too, and a real-time run leaves frames out.
pub(super) const CAPACITY: usize = 6;

/// Where a volume is to be sent.
type Request = Sender<Volume>;

pub(super) struct DenseFrame<M: Methods> {
    pub pyramid: Arc<Pooled<Pyramid<M>>>,
    pub images: MaskedFrame<M>,
    pub correction: Correction,
    pub moment: Moment,
}

struct Job<M: Methods> {
    change: MapChange,
    frame: Option<DenseFrame<M>>,
}

pub(super) struct DenseOutlet<M: Methods> {
    jobs: Sender<Job<M>>,
    is_realtime: bool,
    /// The map's changes since the last job that was taken.
    pub change: MapChange,
}

impl<M: Methods> DenseOutlet<M> {
    /// If the stage has failed, that stops the run.
    pub fn send(&mut self, frame: Option<DenseFrame<M>>) {
        let job = Job { change: std::mem::take(&mut self.change), frame };
        if !self.is_realtime {
            _ = self.jobs.send(job);
        } else if let Err(TrySendError::Full(job)) = self.jobs.try_send(job) {
            self.change = job.change;
        }
    }

    /// Hands over the last changes.
    pub fn finish(self) {
        _ = self.jobs.send(Job { change: self.change, frame: None });
    }
}

pub(super) struct DenseStage<M: Methods> {
    fusion: LiveFusion<M>,
    jobs: Receiver<Job<M>>,
    requests: Receiver<Request>,
    handle: LiveVolume,
}

impl<M: Methods> DenseStage<M> {
    pub fn new(
        setup: &Setup<M>,
        settings: &Settings,
        handle: &LiveVolume,
        is_realtime: bool,
    ) -> Result<(DenseOutlet<M>, Self)> {
        let fusion = LiveFusion::new(setup, &settings.fusion, &settings.dense)?;
        let (sender, jobs) = bounded(CAPACITY);
        let outlet = DenseOutlet { jobs: sender, is_realtime, change: MapChange::default() };
        // A request is handed over only when it is taken, so none is left waiting at the end.
        let (asking, requests) = bounded::<Request>(0);
        handle.attach(Arc::new(move || {
            let (reply, answer) = bounded(1);
            asking.send(reply).ok()?;
            answer.recv().ok()
        }));
        Ok((outlet, Self { fusion, jobs, requests, handle: handle.clone() }))
    }

    /// Works until tracking has ended, and leaves the volume at the final poses.
    pub fn run(mut self) -> std::result::Result<(), PipelineError> {
        loop {
            select! {
                recv(self.jobs) -> job => match job {
                    Ok(job) => self.work(job)?,
                    Err(_) => break,
                },
                recv(self.requests) -> request => match request {
                    Ok(reply) => _ = reply.send(self.volume()?),
                    // Another run has taken the handle.
                    Err(_) => self.requests = crossbeam::channel::never(),
                },
            }
        }
        while self.fusion.correct()? {}
        self.volume()?;
        Ok(())
    }

    fn work(&mut self, Job { change, frame }: Job<M>) -> Result<()> {
        self.fusion.follow(&change)?;
        if let Some(DenseFrame { pyramid, images, correction, moment }) = &frame {
            let (texels, odds) = (&images.frame.dense, &images.mask.pixels);
            let input = SampleInput { pyramid, texels, odds, correction: *correction };
            self.fusion.integrate(&LiveFrame { input, moment: *moment })?;
        }
        self.fusion.correct().map(drop)
    }

    /// The volume with every frame that is waiting now.
    fn volume(&mut self) -> Result<Volume> {
        let waiting = Vec::from_iter(self.jobs.try_iter().take(CAPACITY));
        waiting.into_iter().try_for_each(|job| self.work(job))?;
        let volume = self.fusion.volume()?;
        self.handle.keep(&volume);
        Ok(volume)
    }
}
