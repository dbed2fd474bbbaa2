//! Random stacks of layers that ask and rewrite.

use mcp_transports::Server;
use proptest::prelude::*;

use crate::*;

#[derive(Clone, Copy, Debug)]
enum Layer {
    /// Under one of two keys, so that layers often have the same.
    Asks {
        key: &'static str,
        wraps_error: bool,
    },
    Remembers,
    RewritesMeta,
    /// Writes the request anew from its name and arguments alone.
    RewritesRequest,
    RebuildsReply,
    Relay(&'static str),
}

fn layer() -> impl Strategy<Value = Layer> {
    let key = prop::sample::select(&["key", "other"][..]);
    prop_oneof![
        4 => (key, any::<bool>()).prop_map(|(key, wraps_error)| Layer::Asks { key, wraps_error }),
        1 => Just(Layer::Remembers),
        1 => Just(Layer::RewritesMeta),
        1 => Just(Layer::RewritesRequest),
        1 => Just(Layer::RebuildsReply),
        2 => prop::sample::select(&[LEGACY, MODERN][..]).prop_map(Layer::Relay),
    ]
}

impl Layer {
    fn over(self, inner: Box<dyn Handler>, depth: usize) -> Box<dyn Handler> {
        if let Self::Relay(revision) = self {
            return Box::new(relay(inner, revision));
        }
        Box::new(inner.around(move |request, cx, next| async move {
            if *request.method() != Method::TOOLS_CALL {
                return next.call(request, cx).await;
            }
            let reply = next.call(self.before(request, &cx, depth).await?, cx).await?;
            match self {
                Self::RebuildsReply => Reply::new(&reply.parse::<Value>()?),
                _ => Ok(reply),
            }
        }))
    }

    async fn before(self, request: Request, cx: &Context, depth: usize) -> Result<Request, Error> {
        let mut params: Value = request.params()?;
        match self {
            Self::Asks { key, wraps_error } => match form(cx, key, &format!("layer {depth}")).await
            {
                Ok(answer) => assert_eq!(answer, format!("LAYER {depth}")),
                Err(_) if wraps_error => return Err(Error::other("Not allowed")),
                Err(error) => return Err(error),
            },
            Self::Remembers => assert_eq!(cx.remember("key", async { Ok(depth) }).await?, depth),
            Self::RewritesMeta => params["_meta"]["x/depth"] = json!(depth),
            Self::RewritesRequest => {
                params = json!({"name": params["name"], "arguments": params["arguments"]});
            }
            Self::RebuildsReply | Self::Relay(_) => {}
        }
        match self {
            Self::RewritesMeta | Self::RewritesRequest => Request::new(Method::TOOLS_CALL, &params),
            _ => Ok(request),
        }
    }
}

async fn check(layers: Vec<Layer>, has_own_state: bool, way: (&str, Via)) {
    let server = Server::new("s", "1").tool("t", "", |cx, ()| async move {
        Ok::<_, Error>(format!(
            "{} {:?}",
            form(&cx, "key", "tool").await?,
            cx.meta::<usize>("x/depth")
        ))
    });
    let innermost: Box<dyn Handler> =
        if has_own_state { Box::new(OwnState) } else { Box::new(server) };
    let numbered = || layers.iter().copied().enumerate();
    let stack = numbered().rev().fold(innermost, |inner, (depth, layer)| layer.over(inner, depth));

    let asking = numbered().filter(|(_, layer)| matches!(layer, Layer::Asks { .. }));
    let mut questions: Vec<_> = asking.map(|(depth, _)| format!("layer {depth}")).collect();
    questions.push(if has_own_state { "Own?" } else { "tool" }.into());
    let meta = numbered().fold(None, |meta, (depth, layer)| match layer {
        Layer::RewritesMeta => Some(depth),
        Layer::RewritesRequest => None,
        _ => meta,
    });
    let result = if has_own_state { "OWN?".into() } else { format!("TOOL {meta:?}") };

    let user = User::default();
    let client = client_of(stack, way, user.config()).await;
    // The second call must find nothing left of the first.
    for _ in 0..2 {
        assert_eq!(within(client.call_tool("t", ()).into_future()).await.unwrap().text(), result);
        assert_eq!(user.saw(), questions);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_question_is_asked_once_and_in_order(
        layers in prop::collection::vec(layer(), 0..7),
        has_own_state in any::<bool>(),
        way in prop::sample::select(&WAYS[..]),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(check(layers, has_own_state, way));
    }
}
