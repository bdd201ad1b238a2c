//! Checks `[[listen]]`.

use foldhash::HashMap;

use super::diagnostic::Problem;
use super::values::{BackendKind, value};
use super::{Backend, Listener, Transport, file};

pub fn check(written: &[file::Listen]) -> Result<Vec<Listener>, Problem> {
    let (mut names, mut endpoints) = (HashMap::default(), HashMap::default());
    let mut listeners = Vec::new();
    for listen in written {
        let (address, backend) = (value(&listen.address).0, check_backend(listen)?);
        let transport = listen.transport.as_ref().map_or(Transport::Tcp, |transport| transport.0);
        let suffix = if transport == Transport::Udp { "/udp" } else { "" };
        let name =
            listen.name.as_ref().map_or_else(|| format!("{address}{suffix}"), |name| value(name).0.clone());
        // Port 0 gets a new port each time, so two such listeners never collide.
        let is_fixed = address.port() != 0;
        if !is_fixed && backend != Backend::Kernel {
            return Err(Problem::at(&listen.address, "an xdp listener needs a port other than 0"));
        }
        if is_fixed
            && let Some(first) =
                endpoints.insert((address, transport, backend.clone()), listen.address.span())
        {
            let message = format!("two listeners have the address {address}");
            return Err(Problem::at(&listen.address, message).and(first, "the first"));
        }
        let span = listen.name.as_ref().map_or(listen.address.span(), |name| name.span());
        if (is_fixed || listen.name.is_some())
            && let Some(first) = names.insert(name.clone(), span.clone())
        {
            let problem = Problem::new(Some(span), format!("two listeners are named `{name}`"));
            return Err(problem.and(first, "the first").help("give each its own `name`"));
        }
        let vlan = check_vlan(listen, &backend, transport)?;
        listeners.push(Listener { vlan, name, tls: None, transport, address, backend });
    }
    Ok(listeners)
}

fn check_backend(listen: &file::Listen) -> Result<Backend, Problem> {
    match (&listen.backend, &listen.interface) {
        (Some(backend), None) if *value(backend) == BackendKind::Xdp => {
            Err(Problem::at(backend, "an xdp listener needs an `interface`").help("add interface = \"eth0\""))
        }
        (Some(backend), Some(interface)) if *value(backend) == BackendKind::Kernel => {
            Err(Problem::at(interface, "a kernel listener takes no `interface`")
                .help("remove it, or set backend = \"xdp\""))
        }
        (_, Some(interface)) => Ok(Backend::Xdp { interface: value(interface).0.clone() }),
        (_, None) => Ok(Backend::Kernel),
    }
}

fn check_vlan(
    listen: &file::Listen,
    backend: &Backend,
    transport: Transport,
) -> Result<Option<u16>, Problem> {
    match &listen.vlan {
        Some(vlan) if transport == Transport::Udp => Err(Problem::at(vlan, "a UDP listener takes no `vlan`")),
        Some(vlan) if *backend == Backend::Kernel => {
            Err(Problem::at(vlan, "a kernel listener takes no `vlan`")
                .help("remove it: the kernel tags what leaves through the VLAN device that has the address"))
        }
        vlan => Ok(vlan.as_ref().map(|vlan| vlan.get_ref().get())),
    }
}
