//! The match stage: SIFT match, sort, filter and dense verify.

use super::messages::{InFlight, Matched, Prepared};
use crate::tracking::Associator;
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use std::time::Instant;

pub(in crate::pipeline) struct MatchStage<M: Methods> {
    pub associator: Associator<M>,
}

impl<M: Methods> MatchStage<M> {
    pub fn run(&mut self, InFlight { frame, mut notes }: Prepared<M>) -> Result<Matched<M>> {
        let began = Instant::now();
        let frame = self.associator.associate(frame)?;
        notes.times.matching = began.elapsed();
        Ok(InFlight { frame, notes })
    }
}
