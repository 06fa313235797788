cases:
  - { tool: slack_get_channel_history, args: { channel_id: C1 }, expect: allow }
  - { tool: slack_post_message, args: { channel_id: C1, text: Write to ops@here.example }, expect: approve }
  - { tool: slack_post_message, args: { channel_id: C1, text: "<!channel> lunch" }, expect: deny, rule: slack-no-mass-mentions }
  - { tool: slack_reply_to_thread, args: { channel_id: C1, text: "hello @here" }, expect: deny }
  - tool: slack_post_message
    args: { text: "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----" }
    expect: deny
    rule: slack-no-secrets-posted
  - name: thirty messages an hour
    steps:
      - { tool: slack_post_message, args: { text: hello }, times: 30, expect: approve }
      - { tool: slack_post_message, args: { text: hello }, expect: limit, rule: slack-no-floods }
      - { wait: 61m, tool: slack_post_message, args: { text: hello }, expect: approve }
