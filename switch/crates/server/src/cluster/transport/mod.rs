//! How nodes talk: requests and replies over TLS, in which both ends prove that they hold the cluster's key.

mod channel;
mod client;
mod key;
mod protocol;
mod server;

pub use self::client::{Line, Network};
pub use self::key::ClusterKey;
pub use self::protocol::{AdminRequest, Condition, Greeting, Introduction, RpcReply, RpcRequest};
pub use self::server::serve;
