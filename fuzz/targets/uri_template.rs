//! A template, a space and a URI. A match gives only the template's own variables.
#![no_main]

use mcp_core::{uri_template as template, wire::uri};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((text, uri)) = str::from_utf8(data).ok().and_then(|it| it.split_once(' ')) else {
        return;
    };
    let Ok(template) = template::Template::parse(text, |name| name.len() > 1) else { return };
    let normal = uri::normal(uri);
    assert_eq!(uri::normal(&normal), normal);
    assert!(uri::parents(&normal).all(|parent| parent.len() < normal.len()));
    assert_eq!(uri::plain_spellings(&normal)[0].matches('/').count(), normal.matches('/').count());
    if let Some(values) = template.capture(&normal) {
        assert!(values.keys().all(|name| template.has(name)));
        let _ = template.plain_uri(&values);
    }
});
