//! Checks an AWS Signature Version 4, as Bedrock does.

use ring::{digest, hmac};

use crate::http::Request;

pub const AWS_SECRET_KEY: &str = "secret-for-the-test-provider";

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn hash(bytes: &[u8]) -> String {
    hex(digest::digest(&digest::SHA256, bytes))
}

pub(super) fn is_valid(request: &Request) -> Option<bool> {
    let authorization = request.headers.get("authorization")?;
    let field = |name: &str| authorization.split_once(name)?.1.split(',').next();
    let (scope, signed) = (field("Credential=")?.split_once('/')?.1, field("SignedHeaders=")?);
    let headers = signed.split(';').map(|name| Some(format!("{name}:{}\n", request.headers.get(name)?)));
    let (path, headers) = (request.target.replace('%', "%25"), headers.collect::<Option<String>>()?);
    let canonical = format!("POST\n{path}\n\n{headers}\n{signed}\n{}", hash(&request.body));
    let text = format!(
        "AWS4-HMAC-SHA256\n{}\n{scope}\n{}",
        request.headers.get("x-amz-date")?,
        hash(canonical.as_bytes())
    );
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let signature = scope.split('/').chain([&*text]).fold(format!("AWS4{AWS_SECRET_KEY}").into_bytes(), sign);
    Some(hex(signature) == field("Signature=")?)
}
