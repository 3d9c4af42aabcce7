//! The samples of the kept views. So many are on the device, and those that were used longest ago on the host.

use crate::vision::device::{Device, Result};
use crate::vision::fusion::Sample;
use std::collections::VecDeque;

enum Place<D: Device> {
    Device(D::Array<Sample>),
    Host(Vec<Sample>),
}

pub(super) struct ViewStore<D: Device> {
    device: D,
    reader: D::Reader,
    samples: usize,
    capacity: usize,
    places: Vec<Place<D>>,
    /// The views on the device, the latest to be used last.
    resident: VecDeque<usize>,
    /// Where a frame is sampled.
    pub scratch: D::Array<Sample>,
}

impl<D: Device> ViewStore<D> {
    /// Each view has so many `samples`.
    pub fn new(device: &D, samples: usize, bytes: usize) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            reader: device.reader()?,
            samples,
            capacity: (bytes / (samples * size_of::<Sample>())).max(1),
            places: Vec::new(),
            resident: VecDeque::new(),
            scratch: device.zeroed(samples)?,
        })
    }

    /// How many views can be on the device together.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn read_scratch(&mut self) -> Result<&[Sample]> {
        D::read(&mut self.reader, &self.scratch)
    }

    /// Makes the scratch the samples of `view`, which may be the next new one.
    pub fn keep_scratch(&mut self, view: usize) -> Result<()> {
        if view == self.places.len() {
            self.places.push(Place::Host(Vec::new()));
        }
        self.bring_in(view)?;
        if let Place::Device(samples) = &mut self.places[view] {
            std::mem::swap(samples, &mut self.scratch);
        }
        Ok(())
    }

    /// Frees a view that will not be asked for again.
    pub fn forget(&mut self, view: usize) {
        self.resident.retain(|&other| other != view);
        self.places[view] = Place::Host(Vec::new());
    }

    /// The samples of these views, which must be no more than [`Self::capacity`].
    pub fn get(&mut self, views: &[usize]) -> Result<Vec<&D::Array<Sample>>> {
        views.iter().try_for_each(|&view| self.bring_in(view))?;
        let on_device = views.iter().map(|&view| match &self.places[view] {
            Place::Device(samples) => samples,
            Place::Host(_) => unreachable!("the latest views to be used stay"),
        });
        Ok(on_device.collect())
    }

    fn bring_in(&mut self, view: usize) -> Result<()> {
        self.resident.retain(|&other| other != view);
        if let Place::Host(kept) = &mut self.places[view] {
            let kept = std::mem::take(kept);
            let mut samples = self.room()?;
            D::write(&mut self.reader, &mut samples, 0, &kept)?;
            self.places[view] = Place::Device(samples);
        }
        self.resident.push_back(view);
        Ok(())
    }

    fn room(&mut self) -> Result<D::Array<Sample>> {
        if self.resident.len() >= self.capacity
            && let Some(oldest) = self.resident.pop_front()
            && let Place::Device(samples) =
                std::mem::replace(&mut self.places[oldest], Place::Host(Vec::new()))
        {
            self.places[oldest] = Place::Host(D::read(&mut self.reader, &samples)?.to_vec());
            return Ok(samples);
        }
        self.device.zeroed(self.samples)
    }
}
