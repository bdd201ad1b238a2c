//! The socket and its connections, bounded in number, in memory and in how slow a client may be.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, Request, StatusCode, Uri};
use axum::{Router, middleware};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use matip_common::limits;
use matip_config as config;
use matip_config::Config;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use super::guard::{Trust, guard};
use super::{Admin, Error, api, console, files, route};

/// The wait after a failure to bind, or to accept, which is mostly for lack of descriptors.
const PAUSE: Duration = Duration::from_millis(100);
/// How long a killed process may take to give up its sockets.
const PREDECESSOR: Duration = Duration::from_secs(2);

/// It is bound before the switch starts, which gives up the privilege that a low port needs.
pub struct Socket {
    listener: std::net::TcpListener,
    address: SocketAddr,
}

/// If the port `was_ours`, a switch that has just been killed may still hold it.
fn listen(address: SocketAddr, was_ours: bool) -> io::Result<std::net::TcpListener> {
    let start = Instant::now();
    loop {
        match std::net::TcpListener::bind(address) {
            Err(error)
                if error.kind() == ErrorKind::AddrInUse && was_ours && start.elapsed() < PREDECESSOR =>
            {
                std::thread::sleep(PAUSE);
            }
            outcome => return outcome,
        }
    }
}

fn listen_freely(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None)?;
    socket.set_freebind_v4(true)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(128).map(|()| socket.into())
}

impl Socket {
    pub fn bind(config: &Config) -> anyhow::Result<Socket> {
        let settings = &config.admin;
        let wanted = settings.address.unwrap_or(config::Admin::DEFAULT_ADDRESS);
        let listener = match listen(wanted, files::last_port(&config.data_dir) == Some(wanted.port())) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && settings.address.is_none() => {
                warn!("{wanted} is taken, so HTTP gets a free port; set `address` in [admin] to choose one");
                std::net::TcpListener::bind((wanted.ip(), 0))
            }
            // In a new network namespace, loopback is down. That must not keep a switch from carrying messages.
            Err(error) if error.kind() == ErrorKind::AddrNotAvailable && settings.address.is_none() => {
                warn!("loopback is down, so HTTP cannot be reached until `ip link set lo up`");
                listen_freely(wanted)
            }
            outcome => outcome,
        };
        let listener = listener
            .with_context(|| format!("cannot serve HTTP on {wanted}; change `address` in [admin]"))?;
        listener.set_nonblocking(true)?;
        Ok(Socket { address: listener.local_addr()?, listener })
    }

    pub(super) fn url(&self, tls: bool) -> String {
        let mut address = self.address;
        match address {
            _ if !address.ip().is_unspecified() => {}
            SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        format!("{}://{address}", if tls { "https" } else { "http" })
    }

    /// Does all that can fail, and returns what serves for ever.
    pub(super) fn prepare(self, admin: Arc<Admin>) -> io::Result<impl FnOnce() + Send> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().thread_name("admin-job").enable_all().build()?;
        let listener = runtime.block_on(async { TcpListener::from_std(self.listener) })?;
        Ok(move || runtime.block_on(accept(listener, admin)))
    }
}

fn router(admin: Arc<Admin>) -> Router {
    let wrong_method = async |method: Method, uri: Uri| {
        Error::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
    };
    let routes = route::router(api::all())
        .merge(api::open::router())
        .merge(console::router())
        .method_not_allowed_fallback(wrong_method)
        .fallback(async |uri: Uri| Error::not_found(format!("there is nothing at {}", uri.path())))
        .layer(DefaultBodyLimit::max(limits::HTTP_BODY_BYTES))
        .with_state(admin.clone());
    // From outside the routing, so that not even a header tells a stranger which paths there are.
    Router::new().fallback_service(routes).layer(middleware::from_fn_with_state(admin, guard))
}

/// At the limit, a new connection replaces the oldest that has shown no token, so idlers lock no operator out.
async fn accept(listener: TcpListener, admin: Arc<Admin>) {
    let router = router(admin.clone());
    let mut open = VecDeque::<(JoinHandle<_>, Trust)>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= limits::HTTP_CONNECTIONS {
            let stranger = open.iter().position(|(_, trust)| !trust.is_earned());
            let Some((task, _)) = stranger.and_then(|place| open.remove(place)) else { continue };
            task.abort();
        }
        let (tls, trust) = (admin.settings().tls.clone(), Trust::default());
        open.push_back((tokio::spawn(greet(stream, tls, router.clone(), trust.clone())), trust));
    }
}

/// A failure is the client's, and ends only its connection.
async fn greet(
    stream: TcpStream,
    tls: Option<matip_tls::TlsServer>,
    router: Router,
    trust: Trust,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(limits::HTTP_UNREAD))?;
    let Some(tls) = tls else { return converse(stream, router, trust).await };
    let handshake = TlsAcceptor::from(tls.config()).accept(stream);
    converse(tokio::time::timeout(limits::HTTP_REQUEST_DEADLINE, handshake).await??, router, trust).await
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    trust: Trust,
) -> io::Result<()> {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(trust.clone());
        router.call(request)
    });
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::HTTP_REQUEST_DEADLINE)
        .max_buf_size(limits::HTTP_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    connection.await.map_err(io::Error::other)
}
