//! Tracks a source, hands each report to the outputs, and saves the results.

use super::progress::Progress;
use super::summary::closing_summary;
use crate::app::hints;
use crate::app::hints::with_flags;
use crate::app::job::{ObservedSource, RunObserver};
use crate::app::rerun::{self, RerunLog};
use crate::app::terminal::{print, reserve_stdout, stream};
use anyhow::{Context, bail};
use bundleflow::eval::Trajectory;
use bundleflow::output::{RunFolder, json_line};
use bundleflow::pipeline::{self, Control, Options, Outcome, Settings};
use bundleflow::source::Source;
use bundleflow::vision::Backend;
use crossbeam::channel::{Receiver, Sender, bounded};
use std::sync::Arc;

/// A run whose outputs are open, ready for its first frame.
pub struct PreparedRun<'a> {
    pub backend: &'a Backend,
    pub control: &'a Control,
    pub settings: Settings,
    pub options: Options,
    pub reference: Option<Trajectory>,
    pub folder: RunFolder,
    pub progress: Progress,
    pub observer: Option<Arc<dyn RunObserver>>,
    pub rerun: Option<RerunLog>,
    pub notes: NoteQueue,
    /// Whether standard output is for a line of JSON a frame, and nothing else.
    pub streams: bool,
}

/// Carries notes from other threads to the Rerun log. When it is full, further ones are dropped.
pub struct NoteQueue {
    sender: Sender<String>,
    receiver: Receiver<String>,
}

impl Default for NoteQueue {
    fn default() -> Self {
        let (sender, receiver) = bounded(64);
        Self { sender, receiver }
    }
}

impl NoteQueue {
    fn drain_into(&self, log: &RerunLog) {
        self.receiver.try_iter().for_each(|note| log.note(&note));
    }
}

impl PreparedRun<'_> {
    /// Returns a function that shows a line on the terminal and in both viewers, from any thread.
    pub fn note_printer(&self) -> impl FnMut(String) + Send + use<> {
        let observer = self.observer.clone();
        let notes = self.notes.sender.clone();
        move |line| {
            if let Some(observer) = &observer {
                observer.note(&line);
            }
            _ = notes.try_send(hints::with_flags(&line));
            eprintln!("{line}");
        }
    }

    /// Tracks `source`, and lets `amend` add to the outcome before that is written.
    pub fn track(
        self,
        source: &mut dyn Source,
        amend: impl FnOnce(&mut Outcome),
    ) -> anyhow::Result<()> {
        let Self {
            backend,
            control,
            settings,
            options,
            reference,
            mut folder,
            mut progress,
            observer,
            rerun,
            notes,
            streams,
        } = self;
        let observer = observer.as_deref();
        let source = &mut ObservedSource { source, observer };
        let mut write_error = None;
        let warn = |warning: &String| {
            let warning = with_flags(warning);
            eprintln!("warning: {warning}");
            observer.iter().for_each(|observer| observer.note(&warning));
            rerun.iter().for_each(|log| log.note(&warning));
        };
        if streams {
            reserve_stdout();
        }
        let (mut warned, dense) = (0, options.dense.clone());
        let outcome =
            pipeline::run(source, backend, &settings, options, control.clone(), |report| {
                progress.show(&report);
                report.warnings.iter().for_each(warn);
                warned += report.warnings.len();
                let printed = if streams { stream(&json_line(&report)) } else { Ok(true) };
                if matches!(printed, Ok(false)) {
                    control.stop().request();
                }
                if let Err(error) = folder.append(&report).map_err(anyhow::Error::from).and(printed)
                {
                    control.stop().request();
                    write_error.get_or_insert(error);
                }
                if let Some(observer) = observer {
                    observer.on_frame(&report);
                }
                if let Some(log) = &rerun {
                    notes.drain_into(log);
                    log.offer(&report);
                }
            });
        progress.finish();
        let mut outcome = outcome?;
        amend(&mut outcome);
        outcome.warnings.iter_mut().for_each(|warning| *warning = with_flags(warning));

        if let Some(Err(error)) = dense.map(|own| folder.write_live_mesh(&own.now())) {
            write_error.get_or_insert(error.into());
        }
        let out = folder.path().to_owned();
        let keeps_earlier_run = folder.keeps_earlier_run();
        let summary = folder.finish(&outcome, reference.as_ref()).inspect_err(|_| {
            // These errors came first, and may be the cause.
            write_error.iter().for_each(|error| eprintln!("error: {error}"));
            outcome.failure.iter().for_each(|error| eprintln!("error: {error}"));
        })?;
        outcome.warnings.iter().skip(warned).for_each(warn);
        let printed = print(&closing_summary(&summary, &out));
        let logged = rerun.map_or(Ok(()), |log| {
            notes.drain_into(&log);
            rerun::finish(log, &outcome)
        });
        let failure = outcome.failure.take();
        let tracked = summary.tracked;
        if let Some(observer) = observer {
            observer.on_end(outcome, summary);
        }

        if keeps_earlier_run {
            eprintln!("note: nothing was tracked, so the earlier run in {} is kept", out.display());
        }
        if let Some(cause) = write_error.or(failure.map(Into::into)) {
            return Err(cause).context("the run failed, but its poses so far are saved");
        }
        printed?;
        logged?;
        if control.stop().is_requested() {
            eprintln!("interrupted; the results so far are saved");
        } else if tracked == 0 {
            let reason = progress.last_failure.unwrap_or("there were none".into());
            bail!("no frame was tracked: {reason}");
        }
        Ok(())
    }
}
