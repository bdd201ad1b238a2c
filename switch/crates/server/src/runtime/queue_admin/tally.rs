//! What came of an action.

use matip_journal::queue_scan::DeliverySet;
use matip_record::SkipReason;
use serde::{Deserialize, Serialize};

/// It counts shares: a message for two links counts twice.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ActionResult {
    pub matched: u64,
    /// In a dry run, those that would be changed.
    pub changed: u64,
    /// Those that stay where they are.
    pub skipped: u64,
    /// Why they do.
    pub causes: Vec<Skipped>,
    pub dry_run: bool,
    /// Whether it was stopped before its end. The counts are of what was done until then.
    #[serde(default)]
    pub stopped: bool,
    /// Whether a resend reaches further back than the archive, so that messages may be missing.
    #[serde(default)]
    pub incomplete: bool,
    /// After a resend: the archive has every message that was accepted since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub oldest: Option<jiff::Timestamp>,
    /// After a dry run: give this with the action, and it touches nothing that was not counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// In a dry run, the shares that would be changed.
    #[serde(skip)]
    pub counted: DeliverySet,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Skipped {
    /// `in_flight`, `already_there`, `unknown_link`, `not_routed`, `copy`, `several_shares`, `several_addressees`,
    /// `other_addressees`, `nobody_new`, `not_delivered`, `resent_with_original`, or a reason for an intercept.
    pub cause: String,
    /// The same in words.
    pub explanation: String,
    pub count: u64,
}

impl ActionResult {
    pub fn new(dry_run: bool) -> ActionResult {
        ActionResult { dry_run, ..ActionResult::default() }
    }

    pub(super) fn count<T>(&mut self, result: Result<T, SkipReason>) {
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
