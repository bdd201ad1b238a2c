//! What came of an action.

use serde::{Deserialize, Serialize};

use crate::engine::desk::Obstacle;

/// It counts shares: a message for two links counts twice.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Tally {
    pub matched: u64,
    /// In a dry run, those that would be changed.
    pub changed: u64,
    /// Those that stay where they are.
    pub skipped: u64,
    /// Why they do.
    pub causes: Vec<Skipped>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Skipped {
    /// `in_flight`, `already_there`, `unknown_link`, `not_routed`, `nobody_new`, `not_delivered`, or a reason for an intercept.
    pub cause: String,
    /// The same in words.
    pub explanation: String,
    pub count: u64,
}

impl Tally {
    pub fn new(dry_run: bool) -> Tally {
        Tally { dry_run, ..Tally::default() }
    }

    pub(super) fn count<T>(&mut self, result: Result<T, Obstacle>) {
        self.matched += 1;
        let Err(obstacle) = result else { return self.changed += 1 };
        self.skipped += 1;
        match self.causes.iter_mut().find(|skipped| skipped.cause == obstacle.name()) {
            Some(skipped) => skipped.count += 1,
            None => self.causes.push(Skipped {
                cause: obstacle.name().into(),
                explanation: obstacle.to_string(),
                count: 1,
            }),
        }
    }
}
