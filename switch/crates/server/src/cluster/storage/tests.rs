//! Runs openraft's own test suite on a real directory.

use std::sync::Arc;
use std::time::Duration;

use matip_config as config;
use matip_journal::disk::Directory;
use matip_journal::service::JournalService;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::{LogStore, RaftStorage, StateMachine};
use crate::cluster::types::Types;

/// Builds a storage whose cache holds so many bytes.
struct Builder(usize);

struct Guard(Option<JournalService>, #[expect(dead_code, reason = "it is removed when dropped")] TempDir);

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.take().unwrap().close().unwrap();
    }
}

impl StoreBuilder<Types, LogStore, StateMachine, Guard> for Builder {
    async fn build(&self) -> Result<(Guard, LogStore, StateMachine), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let disk = Arc::new(Directory::open(folder.path()).unwrap());
        let (segment_size, retain_for) = (256 << 10, Duration::from_hours(1));
        let settings = config::Journal { segment_size, retain_for, retain_size: 1 << 30, core: None };
        let (service, storage) = RaftStorage::open(disk, "a", &settings, self.0).unwrap();
        let storage = Arc::new(storage);
        tokio::spawn(storage.clone().process_answers());
        Ok((Guard(Some(service), folder), LogStore(storage.clone()), StateMachine(storage)))
    }
}

#[tokio::test]
async fn passes_the_suite_from_the_files() {
    Suite::test_all(Builder(0)).await.unwrap();
}

#[tokio::test]
async fn passes_the_suite_from_the_cache() {
    Suite::test_all(Builder(1 << 20)).await.unwrap();
}
