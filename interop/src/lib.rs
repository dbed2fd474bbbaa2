//! Compiles and runs the code in the README and the manual, and compiles that of the last release.

macro_rules! pages {
    ($($name:ident = $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme = "README.md",
    asking = "docs/asking.md",
    bridge = "docs/bridge.md",
    client = "docs/client.md",
    many_servers = "docs/many-servers.md",
    hosts = "docs/hosts.md",
    keys = "docs/keys.md",
    gateway = "docs/gateway.md",
    oauth = "docs/oauth.md",
    providers = "docs/providers.md",
    machines = "docs/machines.md",
    from_rmcp = "docs/from-rmcp.md",
    settings = "docs/settings.md",
    transports = "docs/transports.md",
    http = "docs/http.md",
    server = "docs/server.md",
    large_servers = "docs/large-servers.md",
    observing = "docs/observing.md",
    skills = "docs/skills.md",
    tasks = "docs/tasks.md",
    events = "docs/events.md",
    following_events = "docs/following-events.md",
    webhooks = "docs/webhooks.md",
    released = "interop/released-manual.md",
}
