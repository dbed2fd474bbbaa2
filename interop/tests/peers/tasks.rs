//! Tasks: with the other SDKs on either side, and on Redis.

use std::{net::SocketAddr, time::Duration};

use futures::StreamExt;
use mcp_test_support::*;
use mcp_transports::{
    Client, ClientConfig, Connect, ErrorKind, Started,
    http::client::HttpClientConfig,
    protocol::{Task, TaskStatus},
    stdio::ChildProcess,
};

use tokio::time::sleep;

use crate::{built, command, nginx::balance, node_folder, output, python, replicas::Fleet};

async fn connect(address: SocketAddr, path: &str) -> Client {
    let connect = Connect::new().client(confirming()).http(HttpClientConfig::new().proxy(None));
    connect.to(&format!("http://{address}{path}")).await.unwrap()
}

async fn start(client: &Client, tool: &str, arguments: Value) -> Task {
    match client.call_tool(tool, arguments).start().await.unwrap() {
        Started::Task(task) => task,
        Started::Finished(result) => panic!("no task: {result:?}"),
    }
}

async fn assert_confirms(client: &Client) {
    let confirm =
        async |action| client.call_tool("confirm", json!({"action": action})).await.unwrap().text();
    assert_eq!(
        within(async { tokio::join!(confirm("yes"), confirm("no")) }).await,
        ("confirmed".into(), "declined".into())
    );
}

/// Our client on a peer's server, directly and through the bridge, and the peer's client on `demo`.
async fn assert_works_both_ways(program: &[&str], bridge_flags: &[&str], demo: &str) {
    let child = |program: &[&str]| {
        Box::new(ChildProcess::new(program[0]).args(&program[1..]).current_dir(node_folder()))
    };
    let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let _server = Process::spawn(
        command(program[0]).args(&program[1..]).args(["--port", &address.port().to_string()]),
    );
    within(async {
        while tokio::net::TcpStream::connect(address).await.is_err() {
            sleep(Duration::from_millis(50)).await
        }
    })
    .await;
    let (bridge, url) = (built("mcp-bridge"), format!("http://{address}/mcp"));
    let over = async |program: &[&str], config: ClientConfig| {
        Client::connect_with(vec![child(program)], config).await.unwrap()
    };

    let bridged = [&[&*bridge, &url, "--silent"], bridge_flags].concat();
    for client in [
        connect(address, "/mcp").await,
        over(program, confirming()).await,
        over(&bridged, confirming()).await,
    ] {
        assert_confirms(&client).await;
        let id = start(&client, "wait", json!({})).await.task_id;
        assert_eq!(client.task(&id).await.unwrap().status, TaskStatus::Working);
        client.cancel_task(&id).await.unwrap();
        assert_fails(
            within(client.wait_for_task(&id).into_future()).await,
            ErrorKind::Closed,
            &["cancelled"],
        );
        client.close().await.unwrap();
    }
    for without_tasks in [confirming().tasks(false), confirming().legacy()] {
        let client = over(&bridged, without_tasks).await;
        assert_confirms(&client).await;
        client.close().await.unwrap();
    }
    assert_eq!(
        output(command(program[0]).args(&program[1..]).args(["--call", demo])).await,
        "finished\ncancelled\n"
    );
}

async fn demo() -> (Process, String) {
    let demo = Process::start(built("demo"), &["--port", "0"], &[]);
    let url = format!("http://{}/mcp", demo.address().await);
    (demo, url)
}

#[tokio::test]
#[ignore = "needs Node"]
async fn with_the_typescript_sdk() {
    let (_demo, url) = demo().await;
    // Its refusal of a legacy caller looks like any failure of a tool.
    assert_works_both_ways(&["node", "tasks.js"], &["--protocol", MODERN], &url).await;
}

#[tokio::test]
#[ignore = "needs Python"]
async fn with_fastmcp() {
    let (_demo, url) = demo().await;
    assert_works_both_ways(&[&python("fastmcp-tasks"), "../python/tasks_on_fastmcp.py"], &[], &url)
        .await;
}

#[tokio::test]
#[ignore = "needs rmcp"]
async fn with_rmcp() {
    assert_works_both_ways(&[&built("on-rmcp"), "--tasks"], &[], &built("demo")).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_task_is_made_answered_and_read_on_three_replicas_and_fails_when_its_own_is_killed() {
    let fleet = Fleet::start("demo").await;
    let at = async |index: usize| connect(fleet.replicas[index].address().await, "/mcp").await;
    let (first, third) = (at(0).await, at(2).await);
    let asking = start(&first, "job", json!({"steps": 2, "delay_ms": 550, "confirm": true})).await;
    let doomed = start(&first, "job", json!({"steps": 1000, "delay_ms": 100})).await.task_id;

    let capabilities = json!({"extensions": {Task::EXTENSION: {}}});
    let second = fleet.replicas[1].http().await.speaking_with(MODERN, capabilities).await;
    let mut states = Box::pin(third.follow_task(asking.clone()));
    let result = loop {
        let task = within(states.next()).await.unwrap().unwrap();
        for key in task.input_requests.iter().flatten().map(|(key, _)| key) {
            let params = json!({"taskId": task.task_id, "inputResponses": {key: accept(json!({"ok": true}))}});
            assert_eq!(
                second.call(request(1, "tasks/update", params)).await["result"]["resultType"],
                "complete"
            );
        }
        if let Some(outcome) = task.outcome() {
            break outcome.unwrap();
        }
    };
    assert_eq!(result.parse::<Value>().unwrap()["content"][0]["text"], "finished");

    assert!(third.task(&doomed).await.unwrap().progress().is_some());
    fleet.replicas[0].signal("KILL").await;
    assert_fails(
        within(third.wait_for_task(&doomed).into_future()).await,
        ErrorKind::Peer,
        &["stopped before its end", "not run again"],
    );

    let restarted = fleet.redis.replica("demo", 0);
    let client = connect(restarted.address().await, "/mcp").await;
    assert_eq!(client.wait_for_task(&asking.task_id).await.unwrap().text(), "finished");
    assert_eq!(client.task(&doomed).await.unwrap().status, TaskStatus::Failed);
}

#[tokio::test]
#[ignore = "needs Redis and nginx"]
async fn tasks_go_on_behind_a_load_balancer_while_a_replica_drains() {
    let fleet = Fleet::start("demo").await;
    let proxied = balance(&fleet.addresses().await, false).await;
    let config = ClientConfig::new()
        .on_form(|_| async { Ok(serde_json::from_value(accept(json!({"ok": true})))?) });
    let client = Connect::new()
        .client(config)
        .http(HttpClientConfig::new().proxy(None))
        .to(&format!("http://{}/tools/mcp", proxied.client.address()))
        .await
        .unwrap();
    let mut ids = Vec::new();
    for _ in 0..9 {
        ids.push(
            start(&client, "job", json!({"steps": 3, "delay_ms": 400, "confirm": true}))
                .await
                .task_id,
        );
    }
    let waits = ids.iter().map(async |id| client.wait_for_task(id).await.unwrap().text());
    let draining = async {
        sleep(Duration::from_millis(100)).await;
        fleet.replicas[0].signal("TERM").await;
    };
    let (results, ()) = tokio::join!(within(futures::future::join_all(waits)), draining);
    assert_eq!(results, ["finished"; 9]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_running_task_is_written_again_when_redis_has_lost_it() {
    let fleet = Fleet::start("demo").await;
    let at = async |index: usize| connect(fleet.replicas[index].address().await, "/mcp").await;
    let (first, second) = (at(0).await, at(1).await);
    let id = start(&first, "job", json!({"steps": 1, "delay_ms": 1_000_000})).await.task_id;
    fleet.redis.ask("flushall").await;
    within(async {
        while second.task(&id).await.is_err() {
            sleep(Duration::from_millis(100)).await
        }
    })
    .await;
    assert_eq!(second.task(&id).await.unwrap().status, TaskStatus::Working);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_flood_of_sessions_that_fills_redis_loses_no_running_task() {
    let settings = ["--maxmemory", "2mb", "--maxmemory-policy", "volatile-lru"];
    let redis = crate::redis::Redis::start_with(&settings).await;
    let replicas = [0; 2].map(|port| redis.replica("demo", port));
    let runner = connect(replicas[0].address().await, "/mcp").await;
    let poller = connect(replicas[1].address().await, "/mcp").await;
    let id = start(&runner, "job", json!({"steps": 1, "delay_ms": 600_000})).await.task_id;

    let http = replicas[1].http().await;
    let mut hello = initialize(LEGACY, json!({}));
    hello["params"]["clientInfo"]["name"] = "x".repeat(2000).into();
    within(async {
        while redis.ask(&format!("exists mcp:task:{id}")).await != "0\n" {
            for _ in 0..100 {
                http.post(hello.clone()).send().await;
            }
        }
    })
    .await;
    assert_eq!(poller.task(&id).await.unwrap().status, TaskStatus::Working);
    poller.cancel_task(&id).await.unwrap();
    assert_fails(
        within(runner.wait_for_task(&id).into_future()).await,
        ErrorKind::Closed,
        &["cancelled"],
    );
}
