# For GitHub's MCP server. This pack only tightens.
rules:
  - name: github-no-repository-deletion
    tools: delete_repository
    hide: true

  - name: github-no-direct-push
    tools: [push_files, create_or_update_file, delete_file]
    when: '!is_exact(args.branch) || args.branch.trim().matches("(?i)^((refs/)?heads/)?(main|master|trunk|production|release/.*)$")'
    action: deny
    message: Commit to a new branch and open a pull request.

  - name: github-workflows-need-approval
    tools: [push_files, create_or_update_file, delete_file]
    when: >-
      ([args.?path.orValue("")] + args.?files.orValue([]).map(file, file.path))
      .exists(p, any_path_inside(p.trim(), [".github/workflows", ".github/actions", "CODEOWNERS"]))
    action: approve
    message: Workflows run with the repository's secrets.

  - name: github-merges-need-approval
    tools: merge_pull_request
    action: approve

  - name: github-no-approving-reviews
    tools: [create_pull_request_review, submit_pending_pull_request_review, pull_request_review_write]
    when: args.?event.orValue("").upperAscii() == "APPROVE"
    action: deny
    message: Only people approve pull requests. Leave a review with the event COMMENT.

  - name: github-repositories-start-private
    tools: create_repository
    defaults: { private: true }
    when: '!args.private'
    action: approve
    message: Anyone will be able to read this repository.

  - name: github-gists-start-secret
    tools: create_gist
    defaults: { public: false }
    when: args.public
    action: approve
    message: Anyone will be able to find this gist.

  - name: github-no-secrets-published
    tools: ["*_{issue,gist,pull_request}", "*{comment,review}*", issue_write, push_files, create_or_update_file]
    class: [write, irreversible]
    when: has_secret(args)
    action: deny
    message: The text holds what looks like a token or a private key. Take it out.
