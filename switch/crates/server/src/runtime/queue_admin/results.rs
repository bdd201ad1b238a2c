//! What queue administration returns to an operator. The field names are part of the API.

use matip_journal::DeliverySet;
use matip_journal::filter::Summary;
use matip_record::SkipReason;
use serde::{Deserialize, Serialize};

/// One delivery in a queue or in the intercept.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ListedEntry {
    #[serde(flatten)]
    pub summary: Summary,
    /// Names this entry among the `shares` of an action.
    #[serde(default)]
    pub share: String,
    /// Whether a session is sending the delivery, so that no action can change it now.
    pub in_flight: bool,
}

/// One message with its text. The summary is that of its first entry.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct OpenedMessage {
    #[serde(flatten)]
    pub summary: Summary,
    pub entries: Vec<ListedEntry>,
    /// The whole message, envelope and control characters included. Null without the right to read.
    pub text: Option<String>,
    /// The message as an operator would type it, which is the best start for an edit.
    pub typed: Option<String>,
}

/// The result of an action. It counts deliveries, so a message for two links counts twice.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ActionResult {
    pub matched: u64,
    /// The deliveries that were changed or, in a dry run, would be.
    pub changed: u64,
    /// The deliveries that stay where they are.
    pub skipped: u64,
    /// Why deliveries were skipped.
    pub causes: Vec<Skipped>,
    pub dry_run: bool,
    /// Whether the action was stopped before its end. The counts are of what was done until then.
    #[serde(default)]
    pub stopped: bool,
    /// Whether a resend reaches further back than the archive, so that messages may be missing.
    #[serde(default)]
    pub incomplete: bool,
    /// Set after a resend. The archive has every message that was accepted since this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub oldest: Option<jiff::Timestamp>,
    /// Set after a dry run. An action that is given this token touches nothing that the dry run did not count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// In a dry run, the deliveries that would be changed.
    #[serde(skip)]
    pub counted: DeliverySet,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Skipped {
    /// `in_flight`, `already_there`, `unknown_link`, `not_routed`, `copy`, `several_shares`, `several_addressees`,
    /// `other_addressees`, `nobody_new`, `not_delivered`, `resent_with_original`, or a reason for an intercept.
    pub cause: String,
    /// The cause, in words.
    pub explanation: String,
    pub count: u64,
}

impl ActionResult {
    pub fn new(dry_run: bool) -> ActionResult {
        ActionResult { dry_run, ..ActionResult::default() }
    }

    pub(super) fn count<T>(&mut self, result: Result<T, SkipReason>) {
        self.matched += 1;
        let Err(reason) = result else { return self.changed += 1 };
        self.skipped += 1;
        let cause = reason.name();
        match self.causes.iter_mut().find(|skipped| skipped.cause == cause) {
            Some(skipped) => skipped.count += 1,
            None => {
                self.causes.push(Skipped { cause: cause.into(), explanation: reason.to_string(), count: 1 })
            }
        }
    }
}
