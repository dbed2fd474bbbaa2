//! Who gets which events, at the start and for as long as a stream is open.

use crate::*;

#[tokio::test]
async fn an_event_reaches_only_the_callers_that_it_is_for() {
    let messages = Emitter::<Message>::new();
    let source = EventSource::emitted(&messages, |cx, (), message| {
        message.topic == "news" || cx.caller().is_some_and(|caller| caller.id() == message.topic)
    });
    let endpoint = Endpoint::new(Server::new("chat", "1").event("message", "", source)).unwrap();
    let mut ada = Follower::at(&endpoint, "ada").await;
    let mut bob = Follower::at(&endpoint, "bob").await;
    let cursor = ada.stream(json!({})).await["cursor"].clone();
    messages.emit(Message { topic: "ada".into(), text: "for Ada".into() }).await.unwrap();
    messages.emit(NewEvent::new(message("for Bob")).to("bob")).await.unwrap();
    emit_all(&messages, ["for all"]).await;
    assert_eq!([ada.next_text().await, ada.next_text().await], ["for Ada", "for all"]);
    // Another's cursor opens nothing.
    assert_eq!(texts(&bob.poll(json!({"cursor": cursor})).await), ["for Bob", "for all"]);
}

/// Servers whose `message` is open only while `switch` is on, each with the code of its refusal.
fn guarded(messages: &Emitter<Message>, switch: &Switch) -> [(Server, i64); 4] {
    let [allows, shows, shows_later, part_shows] = [(); 4].map(|()| switch.clone());
    let allowed = source(messages).allow(move |_, _| std::future::ready(Ok(allows.is_on())));
    let part = chat_of(messages).filter_events(move |_, _| part_shows.is_on());
    [
        (Server::new("chat", "1").event("message", "", allowed), FORBIDDEN),
        (chat_of(messages).filter_events(move |_, _| shows.is_on()), NOT_FOUND),
        (
            chat_of(messages)
                .filter_events_async(move |_, _| std::future::ready(Ok(shows_later.is_on()))),
            NOT_FOUND,
        ),
        (Server::new("whole", "1").merge(part), NOT_FOUND),
    ]
}

#[tokio::test(start_paused = true)]
async fn no_event_is_sent_once_access_is_lost_and_a_quiet_stream_is_terminated_too() {
    let messages = Emitter::new();
    let switch = Switch::new();
    for (server, code) in guarded(&messages, &switch) {
        let mut follower = Follower::of(server).await;
        for is_quiet in [false, true] {
            switch.set(true);
            follower.stream(json!({})).await;
            emit_all(&messages, ["allowed"]).await;
            assert_eq!(follower.next_text().await, "allowed");
            switch.set(false);
            if !is_quiet {
                emit_all(&messages, ["secret"]).await;
            }
            follower.assert_terminated(code).await;
        }
        for method in ["events/poll", "events/stream"] {
            assert_eq!(follower.ask("s", method, json!({})).await["error"]["code"], code);
        }
        assert_eq!(follower.list().await.is_empty(), code == NOT_FOUND);
    }
}

#[tokio::test(start_paused = true)]
async fn middleware_is_asked_again_while_a_stream_is_open() {
    for (refusal, is_for_good) in
        [(Error::forbidden("Banned"), true), (Error::other("The directory is away"), false)]
    {
        let (server, messages) = chat();
        let switch = Switch::new();
        let is_let_in = switch.clone();
        let mut follower = Follower::of(server.around(move |request, cx, next| {
            let verdict = if is_let_in.is_on() { Ok(()) } else { Err(refusal.clone()) };
            async move {
                verdict?;
                next.call(request, cx).await
            }
        }))
        .await;
        follower.stream(json!({"heartbeatMs": 300_000})).await;
        sleep(Duration::from_secs(65)).await;
        emit_all(&messages, ["one"]).await;
        assert_eq!(follower.next_text().await, "one");

        switch.set(false);
        if is_for_good {
            follower.assert_terminated(FORBIDDEN).await;
        } else {
            // The client may ask again, which it would not after a termination.
            assert_error(&follower.wire.next().await, -32603, "directory");
        }
    }
}

#[tokio::test]
async fn a_check_that_fails_sends_no_event() {
    let messages = Emitter::new();
    let switch = Switch::new();
    let works = switch.clone();
    let checked = source(&messages).allow(move |_, _| {
        std::future::ready(if works.is_on() { Ok(true) } else { Err("password=hunter2".into()) })
    });
    let server = Server::new("chat", "1")
        .event("message", "", checked)
        .map_errors(|_| Error::other("Sorry"));
    let mut follower = Follower::of(server).await;
    follower.stream(json!({})).await;
    switch.set(false);
    emit_all(&messages, ["secret"]).await;
    assert_eq!(follower.wire.next().await["error"], json!({"code": -32603, "message": "Sorry"}));
}
