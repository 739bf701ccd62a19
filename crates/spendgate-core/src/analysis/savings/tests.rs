use super::compact::{without_base64, without_escapes, without_indentation};

#[test]
fn only_indented_json_loses_its_spaces() {
    for (text, compact) in [
        ("Rows: {\n  \"a b\": [\n    1,\n    \"x\\\" y\"\n  ]\n} end", "Rows: {\"a b\":[1,\"x\\\" y\"]} end"),
        ("[\r\n\t1\r\n]\n[\n 2\n]", "[1]\n[2]"),
        ("{\"a\": 1}", "{\"a\": 1}"),
        ("fn main() {\n    run();\n}\n{\n \"é\": 1\n}", "fn main() {\n    run();\n}\n{\"é\":1}"),
        ("{\n  \"cut\": \"sho", "{\n  \"cut\": \"sho"),
    ] {
        assert_eq!(without_indentation(text), compact);
    }
}

#[test]
fn escapes_become_characters_unless_they_must_stay() {
    assert_eq!(without_escapes(r"caf\u00e9 \ud83d\ude00 \u001b \ud83d"), r"café 😀 \u001b \ud83d");
}

#[test]
fn only_long_base64_is_dropped() {
    let line = "aB3/".repeat(19);
    assert_eq!(without_base64(&format!("png: {}aB==.", format!("{line}\n").repeat(20))), "png: .");
    for text in [line, "ACGT".repeat(500)] {
        assert_eq!(without_base64(&text), text);
    }
}
