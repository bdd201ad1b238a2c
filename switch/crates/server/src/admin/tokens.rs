//! Bearer tokens, with their names and rights. The first token is stored in the clear, in a file that the commands read.
//! For added tokens only a hash is stored. A fast hash is enough, because each token is 256 random bits.

use std::collections::BTreeSet;
use std::fmt;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context;
use matip_common::{limits, text};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tracing::warn;
use utoipa::ToSchema;

use super::files::{DataFiles, FIRST_TOKEN};
use super::{Error, Result, files};

const ADDED_TOKENS: &str = "tokens.json";
const MAX_FILE_BYTES: u64 = 16 << 20;
const FIRST_NAME: &str = "admin";
/// The name in the audit log for a reload by SIGHUP, which has no token.
pub const SIGNAL: &str = "signal";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    /// See the status and the envelopes of messages. Every token has this right
    Watch,
    /// Read the text of messages, and search by it
    Read,
    /// Change things
    Operate,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The holder of a token.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Caller {
    pub name: String,
    #[serde(default)]
    pub rights: BTreeSet<Right>,
}

impl Caller {
    pub fn may(&self, right: Right) -> bool {
        self.rights.contains(&right)
    }

    pub fn require(&self, right: Right) -> Result<()> {
        if self.may(right) {
            return Ok(());
        }
        let name = &self.name;
        Err(Error::forbidden(format!("this needs the right `{right}`, which the token `{name}` lacks")))
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Token {
    #[serde(flatten)]
    caller: Caller,
    sha256: String,
}

pub struct Tokens {
    /// The number of requests with an unknown token.
    pub refused: AtomicU64,
    first: Option<Token>,
    added: RwLock<Vec<Token>>,
    /// Where tokens are saved. A change holds this lock while it writes, so authentication never waits for the disk.
    /// `None` if the data directory is unusable, or if saving would overwrite a file that could not be read.
    store: Mutex<Option<Arc<DataFiles>>>,
}

impl Tokens {
    pub fn open(files: Option<Arc<DataFiles>>) -> Tokens {
        let log_warning = |error: &anyhow::Error| warn!("{error:#}; that file's tokens will be refused");
        let first = files.as_deref().and_then(|files| first(files).inspect_err(log_warning).ok());
        let added = files.as_deref().and_then(|files| added(files).inspect_err(log_warning).ok());
        let store = files.filter(|_| added.is_some()).into();
        Tokens { refused: 0.into(), first, store, added: added.unwrap_or_default().into() }
    }

    pub fn identify(&self, secret: &str) -> Option<Caller> {
        let (hash, added) = (hash(secret), self.added.read());
        let matches = |token: &&Token| token.sha256.as_bytes().ct_eq(hash.as_bytes()).into();
        let token = self.first.iter().chain(&*added).find(matches);
        self.refused.fetch_add(token.is_none().into(), Relaxed);
        token.map(|token| token.caller.clone())
    }

    pub fn list(&self) -> Vec<Caller> {
        let added = self.added.read();
        self.first.iter().chain(&*added).map(|token| token.caller.clone()).collect()
    }

    /// Creates a token, and returns its holder and its secret.
    pub fn add(&self, mut caller: Caller) -> Result<(Caller, String)> {
        caller.rights.insert(Right::Watch);
        let name = &caller.name;
        let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_.@".contains(character);
        let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
        if !starts_well || name.len() > limits::MAX_NAME_BYTES || !name.chars().all(is_plain) {
            let rule = format!("up to {} ASCII letters, digits and `-_.@`", limits::MAX_NAME_BYTES);
            let rule = format!("a token's name has {rule}, and starts with a letter or digit");
            return Err(Error::invalid(rule));
        }
        self.change(|tokens| {
            let names = tokens.iter().map(|token| &*token.caller.name);
            if let Some(name) = names.chain([FIRST_NAME, SIGNAL]).find(|it| it.eq_ignore_ascii_case(name)) {
                return Err(Error::conflict(format!("the name `{name}` is taken")));
            } else if tokens.len() >= limits::TOKENS {
                return Err(Error::conflict(format!("there are {} tokens already", limits::TOKENS)));
            }
            let secret = new_secret()?;
            tokens.push(Token { caller: caller.clone(), sha256: hash(&secret) });
            Ok((caller.clone(), secret))
        })
    }

    pub fn remove(&self, name: &str) -> Result<Caller> {
        if name.eq_ignore_ascii_case(FIRST_NAME) {
            let message =
                format!("to replace the first token, delete {FIRST_TOKEN} in the data directory and restart");
            return Err(Error::conflict(message));
        }
        self.change(|tokens| {
            let index = tokens.iter().position(|token| token.caller.name.eq_ignore_ascii_case(name));
            let index = index.ok_or_else(|| Error::not_found(format!("no token is named `{name}`")))?;
            Ok(tokens.remove(index).caller)
        })
    }

    fn change<T>(&self, edit: impl FnOnce(&mut Vec<Token>) -> Result<T>) -> Result<T> {
        let store = self.store.lock();
        let unreadable =
            || Error::conflict(format!("{ADDED_TOKENS} could not be read; repair or delete it, and restart"));
        let files = store.as_ref().ok_or_else(unreadable)?;
        let mut tokens = self.added.read().clone();
        let outcome = edit(&mut tokens)?;
        files.replace(ADDED_TOKENS, &serde_json::to_vec_pretty(&tokens).expect("plain data"))?;
        *self.added.write() = tokens;
        Ok(outcome)
    }
}

fn first(files: &DataFiles) -> anyhow::Result<Token> {
    let path = files.path(FIRST_TOKEN);
    if !path.exists() {
        files.replace(FIRST_TOKEN, format!("{}\n", new_secret()?).as_bytes())?;
    }
    let rights = [Right::Watch, Right::Read, Right::Operate].into();
    let caller = Caller { name: FIRST_NAME.into(), rights };
    Ok(Token { caller, sha256: hash(&files::read_token(&path)?) })
}

fn added(files: &DataFiles) -> anyhow::Result<Vec<Token>> {
    let path = files.path(ADDED_TOKENS);
    let read = || match text::read(&path, MAX_FILE_BYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => anyhow::Ok(Vec::new()),
        json => Ok(serde_json::from_str(&json?)?),
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Makes a random secret. Its prefix lets scanners for leaked secrets recognise it.
fn new_secret() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(std::io::Error::other).context("cannot get random numbers")?;
    Ok(format!("matip_{}", text::hex(&bytes)))
}

fn hash(secret: &str) -> String {
    text::hex(ring::digest::digest(&ring::digest::SHA256, secret.as_bytes()).as_ref())
}
