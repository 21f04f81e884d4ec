# The two roles that cluster.yaml names. docs/clusters.md has the command that installs them.
Description: Roles for a pass-ray cluster. Its nodes use one bucket, and its head launches workers.

Parameters:
  Bucket:
    Type: String
    Description: The bucket that holds DATA and OUT.

Resources:
  Storage:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket]
            Resource: {Fn::Sub: "arn:aws:s3:::${Bucket}"}
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: {Fn::Sub: "arn:aws:s3:::${Bucket}/*"}

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: pass-ray-worker
      ManagedPolicyArns: [{Ref: Storage}]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: pass-ray-head
      ManagedPolicyArns: [{Ref: Storage}]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      Policies:
        - PolicyName: launch-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: SeeInstances
                Effect: Allow
                Action: [ec2:DescribeInstances, ec2:DescribeInstanceTypes]
                Resource: "*"
              - Sid: LaunchInThisCluster
                Effect: Allow
                Action: [ec2:RunInstances]
                Resource: arn:aws:ec2:*:*:instance/*
                Condition: {StringEquals: {"aws:RequestTag/ray-cluster-name": pass-ray}}
              - Sid: UseWhatALaunchNeeds
                Effect: Allow
                Action: [ec2:RunInstances]
                Resource:
                  - arn:aws:ec2:*::image/*
                  - arn:aws:ec2:*:*:key-pair/*
                  - arn:aws:ec2:*:*:network-interface/*
                  - arn:aws:ec2:*:*:security-group/*
                  - arn:aws:ec2:*:*:spot-instances-request/*
                  - arn:aws:ec2:*:*:subnet/*
                  - arn:aws:ec2:*:*:volume/*
              - Sid: TagAtLaunch
                Effect: Allow
                Action: [ec2:CreateTags]
                Resource: arn:aws:ec2:*:*:instance/*
                Condition: {StringEquals: {"ec2:CreateAction": RunInstances}}
              - Sid: ManageThisCluster
                Effect: Allow
                Action: [ec2:CreateTags, ec2:TerminateInstances]
                Resource: arn:aws:ec2:*:*:instance/*
                Condition: {StringEquals: {"aws:ResourceTag/ray-cluster-name": pass-ray}}
              - Sid: GiveWorkersTheirRole
                Effect: Allow
                Action: [iam:PassRole]
                Resource: {Fn::GetAtt: [WorkerRole, Arn]}
                Condition: {StringEquals: {"iam:PassedToService": ec2.amazonaws.com}}
              - Sid: LookUpImages
                Effect: Allow
                Action: [ssm:GetParameters]
                Resource: arn:aws:ssm:*::parameter/aws/service/*
              - Sid: FirstSpotInstanceOfTheAccount
                Effect: Allow
                Action: [iam:CreateServiceLinkedRole]
                Resource: "*"
                Condition: {StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: pass-ray-worker
      Roles: [{Ref: WorkerRole}]

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: pass-ray-head
      Roles: [{Ref: HeadRole}]
